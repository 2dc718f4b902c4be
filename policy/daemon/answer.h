/* Turns one record from a socket into its reply. A failure means that the connection must close. */
#pragma once

#include "policy/daemon/service.h"
#include "rpcsec_gss/acceptor.h"

/* For a guard. */
MUST_CHECK int answer_query(struct policy_service *service, struct span query, struct writer *out);

MUST_CHECK int answer_new_acceptor(struct acceptor **out);
/* For a user. Writes nothing for a replay. Returns 1 if the call was authentic. */
MUST_CHECK int answer_call(struct policy_service *service, struct acceptor *acceptor,
                           struct span call, struct writer *out);

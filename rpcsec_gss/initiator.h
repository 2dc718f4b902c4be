/* The two halves of making a GSS context from credentials. Thread-safe. */
#pragma once

#include "rpcsec_gss/context.h"
#include "rpcsec_gss/credentials.h"

/* May ask the KDC. Gives the token for the server. The caller deletes *gss, even on failure. */
MUST_CHECK int initiator_start(struct credentials *credentials, gss_ctx_id_t *gss,
                               gss_buffer_desc *token, struct fault *fault);
/* Takes the server's answer, which proves that it has the service key. */
MUST_CHECK int initiator_finish(struct credentials *credentials, gss_ctx_id_t *gss,
                                const struct init_result *answer, int64_t *lifetime_s,
                                struct fault *fault);
/* Reports that the server refused the ticket, with its Kerberos code or 0, and forgets it. */
MUST_CHECK int initiator_rejected(struct credentials *credentials, uint32_t minor,
                                  struct fault *fault);

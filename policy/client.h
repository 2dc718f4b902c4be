/* A user's end of the policy protocol. */
#pragma once

#include "policy/json.h"
#include "rpcsec_gss/credentials.h"

/* Makes one call on a connection of its own, and blocks for a bounded time. Thread-safe. */
MUST_CHECK int policy_call(const char *host, uint16_t port, struct credentials *credentials,
                           struct span request, json_t **reply, struct fault *fault);

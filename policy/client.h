/* A user's end of the policy protocol. */
#pragma once

#include "policy/json.h"
#include "rpcsec_gss/credentials.h"

struct rpc_client; /* rpcsec_gss/client.h */

/* The two halves of policy_call, for one who has several to make. */
MUST_CHECK int policy_connect(const char *host, uint16_t port, struct credentials *credentials,
                              struct rpc_client **out, struct fault *fault);
MUST_CHECK int policy_exchange(struct rpc_client *client, struct span request, json_t **reply);
/* Makes one call on a connection of its own, and blocks for a bounded time. Thread-safe. */
MUST_CHECK int policy_call(const char *host, uint16_t port, struct credentials *credentials,
                           struct span request, json_t **reply, struct fault *fault);

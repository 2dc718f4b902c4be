/* The parts of the policy protocol's JSON that both ends write. */
#pragma once

#include "common/fault.h"
#include "common/json.h"
#include "policy/identity.h"

/* These return a new reference, or NULL. */
json_t *json_of_identity(const struct file_identity *identity);
/* As RFC 3339, in UTC. */
json_t *json_of_time(int64_t seconds);
/* The reply to a request that failed. */
json_t *json_of_fault(const struct fault *fault);

/* -EBADMSG for anything that json_of_identity could not have made. */
MUST_CHECK int identity_from_json(json_t *value, struct file_identity *out);
/* Fails, with the service's own fault, if the reply is that of a request that failed. */
MUST_CHECK int fault_from_json(json_t *reply, struct fault *fault);

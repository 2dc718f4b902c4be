/* The audit log: one JSON object to a line. */
#pragma once

#include "policy/json.h"

/* Starts zeroed. */
struct audit {
    struct allowance *allowances;
};

void audit_clear(struct audit *audit);

/* Both take the details, whose keys are added to the line. who may be NULL. */

/* Durable on return. */
MUST_CHECK int audit_change(const char *who, const char *action, json_t *details);
/* Beyond a rate for each user these are only counted, so that a flood cannot bury the rest. */
void audit_denial(struct audit *audit, const char *who, const char *action, json_t *details);

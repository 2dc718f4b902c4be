/* The audit log: one JSON object to a line. */
#pragma once

#include "policy/json.h"

/* Starts zeroed. */
struct audit {
    uint64_t lines_per_user; /* in a day; zero for no limit */
    struct allowance *allowances;
};

void audit_clear(struct audit *audit);

/* All of these take the details, whose keys are added to the line. A change is durable on return.
 */

/* -EDQUOT once the user has had their lines for the day, and then the change must not be made. */
MUST_CHECK int audit_change(struct audit *audit, const char *who, const char *action,
                            json_t *details);
/* For what the service does by itself. */
MUST_CHECK int audit_own_change(const char *action, json_t *details);
/* Deleting must always work, so a line that cannot be written is only counted. */
void audit_deletion(struct audit *audit, const char *who, json_t *details);
/* Beyond a rate for each user these are only counted, so that a flood cannot bury the rest. */
void audit_denial(struct audit *audit, const char *who, const char *action, json_t *details);

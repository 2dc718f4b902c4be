/* Fetches a volume's block rules. A snapshot has none, so they are the present ones. These block.
 */
#pragma once

#include "common/json.h"
#include "tools/mirror/moment.h"

/* Just after the snapshot was taken: which files have rules. The caller releases *out. */
MUST_CHECK int rules_list(const struct work *work, json_t **out, struct fault *fault);
/* After the walk: stages the bundle, for those of them that the copy has. */
MUST_CHECK int rules_stage(const struct work *work, const struct moment *moment, const json_t *keys,
                           struct fault *fault);

/* Taking in a volume's rules and groups, for `rtnfs server import`. The service may be running. */
#pragma once

#include "policy/daemon/service.h"

/*
 * For a bundle that has been checked (policy/bundle.h). Its rules replace any that are left of the
 * volume, all or none. A trial only fails if a group is in the way.
 */
MUST_CHECK int import_bundle(struct database *database, json_t *bundle, bool is_trial,
                             struct fault *fault);

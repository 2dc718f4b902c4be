/*
 * Holds a file's seals against this machine's pins (ledger/pins.h). These block, so no lock may be
 * held. They refuse with VERDICT_SEAL_LOST.
 */
#pragma once

#include "client-module/volume/objects.h"

/*
 * For a header that has just arrived, before the ledger, which it needs, notes it. Extensions that
 * lie in the spill are left to seal_check_list. Returns 1 if its marks are then to be pinned.
 */
MUST_CHECK int seal_check_header(struct volume *volume, struct version *version);
/* The ledger must have noted the version. */
MUST_CHECK int seal_check_pin(struct volume *volume, const struct version *version);
/* A view_env.check_seals. */
MUST_CHECK int seal_check_list(const struct view *view, struct span list);

/* For an object of a store that has no ledger. It pins nothing, and raises no alarm. */
MUST_CHECK int seal_check_against(struct store_object *object, struct ledger *ledger);

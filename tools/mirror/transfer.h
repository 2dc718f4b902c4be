/* Fetches the places in which a body differs from an older one, by comparing their trees. */
#pragma once

#include "tools/mirror/body.h"
#include "tools/mirror/work.h"

struct origin {
    struct nfs_fh fh;
    bool is_directory;
    struct span start; /* of its body, if that has come with the header */
};

/*
 * Writes them to the body's file, and lists them as its patches. `old` may be NULL. Gives
 * VERDICT_DAMAGED for what is visibly so with no key, and the server's refusals.
 */
MUST_CHECK int transfer_body(struct work *work, const struct origin *origin, struct body *old,
                             struct body *body);

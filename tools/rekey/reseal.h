/*
 * Changing who holds the keys of a file's sealed ranges. One transaction lists the new keys beside
 * the former ones. Then the blocks are converted, and a last transaction drops the former keys.
 * So the file is readable at every moment, and the next change finishes one that was cut short.
 */
#pragma once

#include "client-module/volume/objects.h"
#include "object/edit.h"
#include "object/sealed.h"
#include "tools/rekey/workers.h"

struct reseal {
    enum reseal_verb {
        RESEAL_SEAL, /* as RESEAL_SET, and also where nothing is sealed yet */
        RESEAL_SET,
        RESEAL_GRANT,
        RESEAL_REVOKE,
        RESEAL_CLEAR,
        RESEAL_GIVE,
        RESEAL_ACCEPT,
    } verb;
    uint64_t first;
    uint64_t end;
    bool whole; /* no range was named, so others' ranges past the file's end are passed over */
    const char *objection; /* if not NULL, why this cannot be done to a sealed range */
    size_t name_count;
    char names[SEALED_READERS_MAX][256]; /* principals */
    struct fault *fault;
};

/* Says whether the change could be made, and returns 1 if it concerns a sealed range. */
MUST_CHECK int reseal_check(struct object *object, const struct reseal *change);
/* For after the policy service has agreed that the blocks are the caller's. */
MUST_CHECK int reseal_apply(struct workers *workers, struct object *object,
                            const struct reseal *change);

/*
 * For each range that the caller owns and can open: finishes it, and wraps its key to the slots
 * that its people have now. If one of its slots has gone, the range gets a new key. A range of
 * the first release gets its declaration.
 */
MUST_CHECK int reseal_refresh(struct workers *workers, struct object *object);

/* Has the server wipe its redo log, which may hold blocks under their former keys. */
MUST_CHECK int reseal_scrub_log(struct store *store);
/* Lets files in this volume inherit sealed ranges (volume/inherit.h). */
void reseal_enable_inheritance(struct store *store);

/* From reseal_plan.c. */

bool reseal_concerns(const struct reseal *change, const struct view *view,
                     const struct sealed_key *key);
/* Writes the sealed ranges that follow from the list's, as if those it concerns were finished. */
MUST_CHECK int reseal_plan(const struct reseal *change, const struct view *view, struct span list,
                           struct writer *out);

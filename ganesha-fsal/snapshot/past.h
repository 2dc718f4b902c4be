/*
 * A volume as one snapshot has it. These lock no object, and so never wait for a writer. They read
 * what is live first and the catalog after it: whatever has been replaced by then has been saved.
 */
#pragma once

#include "ganesha-fsal/snapshot/history.h"

/* One file or directory. Starts zeroed, and needs past_clear even after a failure. */
struct past {
    struct history *history;
    int64_t number;
    bool is_directory;
    int64_t id;          /* zero if it had none when last asked */
    struct handle *live; /* a reference; NULL for a directory that has been removed */
};

void past_clear(struct past *past);

/*
 * The next three give -EXDEV if an object that has moved cannot be found, because the volume is a
 * copy. past_relocate mends that.
 */

/* By its id, or else by its live handle. -ESTALE if that or the snapshot has gone. */
MUST_CHECK int past_open(struct history *history, int64_t number, int64_t id, struct span wire,
                         struct past *out);
/* *present is what has that name now, or NULL. It needs releasing even after a failure. */
MUST_CHECK int past_lookup(struct past *directory, const char *name, struct past *out,
                           struct handle **present);
/* Leaves *out NULL for a directory that has been removed. */
MUST_CHECK int past_find_live(struct history *history, int64_t id, struct handle **out);

/* Walks the volume if it is a copy, while its updates wait. Needs `managing`. */
MUST_CHECK int past_relocate(struct history *history);

/* Gives an object that has been given an id since it was opened that id. */
MUST_CHECK int past_identify(struct past *past);
/* Leaves *out NULL if it has none. */
MUST_CHECK int past_live_body(const struct past *past, struct handle **out);
/* Returns 1 if it has changed since. Otherwise it leaves out the writer, and whether it has rules.
 */
MUST_CHECK int past_state(struct past *past, struct past_state *out);
/* Of its body. What lies past the end of that may be anything. */
MUST_CHECK int past_read(struct past *past, uint64_t first, size_t count, uint8_t *out);

/*
 * Saves for a volume's snapshots what an update is about to replace. All that it notes is true
 * whether or not the update is then applied, so recovery has nothing to undo or to finish.
 * The objects are locked, and the caller is inside the gate.
 */
#pragma once

#include "ganesha-fsal/journal/redo.h"
#include "ganesha-fsal/snapshot/history.h"

/* A stored file or directory. The handles are borrowed. */
struct subject {
    struct handle *object;
    struct handle *body; /* NULL for a directory that has none */
    bool is_made;        /* by this update */

    bool has_note; /* has been read */
    struct past_note note;
};

/* A name that the update changes. It leads to either subject, or with NULL to nothing. */
struct name_edit {
    struct subject *directory;
    const char *name;
    struct subject *before;
    struct subject *after;
};

/* Starts zeroed, apart from the first group. It holds the catalog from the first need to the end.
 */
struct save {
    const struct history_pass *pass;
    struct usage_pass *usage; /* NULL if the quota does not apply */
    const struct redo_number *number;
    int64_t credit_bytes; /* that it may save whatever the quota says */
    const struct name_edit *names;
    size_t name_count;

    struct history_use use;
    int64_t latest, last_number;
    int changes_before;
    bool has_noted; /* on an inode, which must be durable before a row refers to it */
    int64_t first_slot;
    uint8_t *blocks; /* that go into the packs from there on */
    size_t block_count;
};

/* Returns 1 if some snapshot has the object. */
MUST_CHECK int save_is_needed(struct save *save, struct subject *subject);
/* The rest are for such an object. */

/*
 * Saves its header and mode, and the size that its body had. It comes before its places. Returns 1
 * if this is its first change since the latest snapshot.
 */
MUST_CHECK int save_state(struct save *save, struct subject *subject, int64_t size);
/* Saves the places that an edit replaces. It may commit on the way. */
MUST_CHECK int save_places(struct save *save, struct subject *subject, struct edit edit);
/* Both, for all of it. */
MUST_CHECK int save_whole(struct save *save, struct subject *subject);

/* Makes it all durable if the result is no failure, and lets go. It may then be used again. */
MUST_CHECK int save_end(struct save *save, int result);

/* For save_names.c. */

/* Begins a transaction in the catalog, unless one has begun. */
MUST_CHECK int save_begin(struct save *save);
MUST_CHECK int save_read_note(struct subject *subject);
/* Gives it an id, unless it has one. */
MUST_CHECK int save_identify(struct save *save, struct subject *subject);

/* Bringing the index's names into line with a snapshot. */
#pragma once

#include "tools/mirror/fetch.h"

/* What the server has listed of one directory. */
struct listing {
    struct object_key directory;
    bool is_whole;        /* or else it has only names that may have changed */
    bool is_changed;      /* the directory's header differs from the copy's */
    bool is_shallow;      /* directories that keep their names and headers are not to be entered */
    struct listed *items; /* in order, each once */
    size_t count;
};

/* Gives what is to be fetched or entered. The caller frees that. Thread-safe. */
MUST_CHECK int names_take(struct work *work, const struct listing *listing, struct fetch **out,
                          size_t *count);
/* The same for the root itself. */
MUST_CHECK int names_take_root(struct work *work, struct fetch *root);

/* The rest are for when no thread is at work. */

/* Sets aside the directories in which something was denied, to be listed again. */
MUST_CHECK int names_begin(struct work *work);
/*
 * Removes what is denied, and what lay in removed directories. Sets aside those too that have
 * another name of a file that has lost one, since its header has changed.
 */
MUST_CHECK int names_prune(struct work *work);
/* Notes what does not add up to one tree, or with a key to the directories' entries. */
MUST_CHECK int names_check(struct work *work);

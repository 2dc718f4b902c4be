/*
 * One operation of a spool, done again. find.c finds what it acted on, and redo.c acts, and keeps
 * both sides where another client has been there since. These block.
 *
 * A file of this machine's that could not have its name has that name with the spool's suffix. If
 * it is a copy of one that has changed, its id follows from that one's and the spool's. So later
 * operations find both, with nothing to remember. Until a copy is whole it has COPY_UNFINISHED.
 */
#pragma once

#include "client-module/spool/conflicts.h"
#include "client-module/volume/behind/replay.h"

#define COPY_UNFINISHED ((struct timespec){.tv_nsec = 1}) /* as its mtime */

struct redo {
    struct volume *volume;
    const struct spool *spool;
    const struct operation *operation;
    uint64_t serial;
    int64_t since_ns; /* how fresh what it goes by must be */
    struct replay_outcome *outcome;
};

/* REPLAY_OVERTAKEN, or an error about names, if the server has changed meanwhile. */
MUST_CHECK int redo_operation(struct redo *redo);
/* Lists it for the user. That comes before acting on it, so that no kill can hide it. */
void redo_report(struct redo *redo, enum conflict_kind kind, struct span path, const char *kept_as);

/* What a name leads to now. */
struct occupant {
    struct object *object; /* held, or NULL */
    struct version *version;
};

/* Where a spot is now. Starts zeroed. */
struct found {
    struct object *directory; /* held; NULL if it has gone, and for the root */
    const char *name;         /* the spot's own */
    char other_name[NAME_MAX + 1];
    struct occupant at_name, at_other_name, by_handle;

    /* Of those three, the one that stands for the spot's object, or NULL. */
    const struct occupant *own;
    bool is_changed; /* by another client */
};

/* With `makes`, the directory is made again if it has gone. */
MUST_CHECK int find_spot(struct redo *redo, const struct spot *spot, bool makes, struct found *out);
/* Makes the file's copy its own, if this pass has made that under another of its names. */
MUST_CHECK int find_copy(struct redo *redo, const struct spot *spot, struct found *found);
/* The name that the spot's object has now, or NULL if it has another, or none. */
const char *found_own_name(const struct found *found);
void found_clear(struct found *found);

void copy_id_of(const struct redo *redo, const uint8_t *id, uint8_t out[OBJECT_ID_BYTES]);
/* For a file with several names, whose first copy cannot be found from this one. */
MUST_CHECK int second_copy_id_of(const struct redo *redo, const struct spot *spot,
                                 uint8_t out[OBJECT_ID_BYTES]);
bool is_copy(const struct redo *redo, const struct spot *spot, const struct occupant *occupant);

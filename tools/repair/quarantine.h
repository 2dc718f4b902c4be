/*
 * The caller's private directory on the server, to which no entry leads. A stored file is moved
 * there, never deleted. It is *held* until repair has saved what it can from it, and *kept* from
 * then on. The first digit of its stored name says which, so a later run takes up what is held.
 */
#pragma once

#include "tools/repair/move.h"

typedef char quarantine_name[2 * NAME_HASH_BYTES + 1];

struct held {
    quarantine_name stored;
    uint8_t id[OBJECT_ID_BYTES]; /* when it was loaded */
    struct stored_file probe;
    char *folder;      /* the path of the directory that it lay in, if known */
    char *name;        /* the name that it lay under, if known */
    bool is_copy;      /* made by quarantine_hold_copy */
    bool is_note;      /* see notes.c */
    bool is_inherited; /* from an earlier run */
    bool was_renewed;
    bool is_resolved;
    struct held *prev, *next;
    UT_hash_handle by_name;
    UT_hash_handle by_id;
};

/* Set the volume, and zero the rest. */
struct quarantine {
    struct volume *volume;
    bool root_is_left;        /* so nothing may be made in it */
    struct object *directory; /* NULL until there is one */
    struct held *all;         /* oldest first */
    size_t count;
    struct held *names;
    struct held *ids; /* the latest generation of each */
};

/* Loads what an earlier run has left held. Makes nothing. */
MUST_CHECK int quarantine_open(struct quarantine *quarantine);
/* Counts the same, but opens no header and changes nothing. */
MUST_CHECK int quarantine_count_held(struct volume *volume, uint64_t *count);
void quarantine_close(struct quarantine *quarantine);
/* Makes the directory in which each principal makes a quarantine. That takes a right to the root.
 */
MUST_CHECK int quarantine_make_parent(struct quarantine *quarantine);
MUST_CHECK int quarantine_make(struct quarantine *quarantine);

/* Takes the occupant, and leaves the entry, if there is one. */
MUST_CHECK int quarantine_hold(struct quarantine *quarantine, struct location from,
                               const char *folder);
/* Holds a new file. id is NULL for a random one. */
MUST_CHECK int quarantine_hold_new(struct quarantine *quarantine, const uint8_t *id,
                                   struct span bytes, struct held **out);
/* Holds a new file with the stored header and body of a directory that is about to be mended. */
MUST_CHECK int quarantine_hold_copy(struct quarantine *quarantine, struct span bytes,
                                    const char *path);
/* Keeps the occupant, and removes its entry. */
MUST_CHECK int quarantine_keep(struct quarantine *quarantine, struct location from);
MUST_CHECK int quarantine_keep_held(struct quarantine *quarantine, struct held *held);

struct location quarantine_location(const struct quarantine *quarantine, const struct held *held);
/* These give only what is not resolved, or NULL. */
struct held *quarantine_find_object(const struct quarantine *quarantine, const struct child *entry);
struct held *quarantine_find_occupant(const struct quarantine *quarantine,
                                      const struct child *entry);
MUST_CHECK int quarantine_set_origin(struct held *held, const char *folder, const char *name);

/* Deletes what is kept. -EINPROGRESS, and no change, while anything is held. */
MUST_CHECK int quarantine_discard(struct quarantine *quarantine, uint64_t *count);

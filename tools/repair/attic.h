/*
 * The caller's private directory on the server, to which no entry leads. A stored file is moved
 * there, never deleted. It is *held* until repair has saved what it can from it, and *kept* from
 * then on. The first digit of its stored name says which, so a later run takes up what is held.
 */
#pragma once

#include "tools/repair/move.h"

typedef char attic_name[2 * NAME_HASH_BYTES + 1];

struct held {
    attic_name stored;
    uint8_t id[OBJECT_ID_BYTES]; /* when it was loaded */
    struct stored_file probe;
    char *folder;      /* the path of the directory that it lay in, if known */
    char *name;        /* the name that it lay under, if known */
    bool is_copy;      /* made by attic_hold_copy */
    bool is_note;      /* see notes.c */
    bool is_inherited; /* from an earlier run */
    bool was_renewed;
    bool settled;
    struct held *prev, *next;
    UT_hash_handle by_name;
    UT_hash_handle by_id;
};

/* Set the volume, and zero the rest. */
struct attic {
    struct volume *volume;
    bool root_is_left;        /* so nothing may be made in it */
    struct object *directory; /* NULL until there is one */
    uid_t owner;              /* the caller, on the server */
    struct held *all;         /* oldest first */
    size_t count;
    struct held *names;
    struct held *ids; /* the latest generation of each */
};

/* Loads what an earlier run has left held. Makes nothing. */
MUST_CHECK int attic_open(struct attic *attic);
/* Counts the same, but opens no header and changes nothing. */
MUST_CHECK int attic_count_held(struct volume *volume, uint64_t *count);
void attic_close(struct attic *attic);
/* Makes the directory in which each principal makes an attic. That takes a right to the root. */
MUST_CHECK int attic_make_room(struct attic *attic);
MUST_CHECK int attic_make(struct attic *attic);

/* Takes the occupant, and leaves the entry, if there is one. */
MUST_CHECK int attic_hold(struct attic *attic, struct end from, const char *folder);
/* Holds a new file. id is NULL for a random one. */
MUST_CHECK int attic_hold_new(struct attic *attic, const uint8_t *id, struct span bytes,
                              struct held **out);
/* Holds a new file with the stored header and body of a directory that is about to be mended. */
MUST_CHECK int attic_hold_copy(struct attic *attic, struct span bytes, const char *path);
/* Keeps the occupant, and removes its entry. */
MUST_CHECK int attic_keep(struct attic *attic, struct end from);
MUST_CHECK int attic_keep_held(struct attic *attic, struct held *held);

struct end attic_end(const struct attic *attic, const struct held *held);
/* These give only what is not settled, or NULL. */
struct held *attic_find_object(const struct attic *attic, const struct child *entry);
struct held *attic_find_occupant(const struct attic *attic, const struct child *entry);
MUST_CHECK int attic_set_origin(struct held *held, const char *folder, const char *name);

/* Deletes what is kept. -EINPROGRESS, and no change, while anything is held. */
MUST_CHECK int attic_discard(struct attic *attic, uint64_t *count);

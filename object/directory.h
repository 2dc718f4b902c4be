/* A directory's body as a hash table of buckets. */
#pragma once

#include "object/bucket.h"
#include "object/edit.h"

/* A name, and what the server calls it in one directory. */
struct dir_name {
    const char *text;
    uint64_t position;
    char stored[2 * NAME_HASH_BYTES + 1];
    uint8_t key[WRAPPED_KEY_BYTES]; /* set by dir_name_make */
};

MUST_CHECK int directory_hasher(const struct view *view, struct name_hasher **out);
MUST_CHECK int dir_name_hash(struct name_hasher *hasher, const char *text, struct dir_name *out);
/* Both steps. */
MUST_CHECK int dir_name_make(struct view *view, const char *text, struct dir_name *out);
/* VERDICT_OVERTAKEN, with the name made anew, if a repair has given the directory another key. */
MUST_CHECK int dir_name_confirm(struct view *view, struct dir_name *name);

struct dir_bucket {
    uint64_t index;
    unsigned depth;       /* with VERDICT_NOT_AT_HAND, the depth at which the search stopped */
    const uint8_t *block; /* NULL in an empty directory */
};

/* These two use only what is at hand, and otherwise give VERDICT_NOT_AT_HAND. An absent name is
 * -ENOENT. */
MUST_CHECK int directory_locate(struct view *view, uint64_t position, struct dir_bucket *out);
MUST_CHECK int directory_find(struct view *view, uint64_t position, const char *name,
                              struct dir_entry *out);

/* No bucket is deeper. */
unsigned directory_deepest(const struct version *version);
/* The first position of the next bucket at this depth, or zero after the last. */
uint64_t directory_next_position(uint64_t position, unsigned depth);
/* Up to `room` entries from a position on, in order, as far as their buckets are at hand. */
size_t directory_gather(struct view *view, uint64_t position, struct dir_entry *out, size_t room);

/*
 * The bucket must be at hand in the edit's view. An edit may remove any number of names, and then
 * add one. directory_finish sets the times, and gives back the space of an empty directory.
 */
MUST_CHECK int directory_remove(struct edit *edit, const struct dir_name *name, mode_t type);
MUST_CHECK int directory_add(struct edit *edit, const struct dir_name *name, const uint8_t *id,
                             mode_t type);
MUST_CHECK int directory_finish(struct edit *edit, struct timespec now);

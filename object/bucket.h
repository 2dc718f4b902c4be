/* One block of a directory's body: the entries whose positions share `depth` leading bits. */
#pragma once

#include "common/buffer.h"
#include "format/sizes.h"
#include "object/verdict.h"

#include <sys/types.h>

#include <sys/stat.h>

enum {
    BUCKET_DEPTH_MAX = 32
};

struct dir_entry {
    uint64_t position; /* the first 64 bits of the stored name */
    uint8_t id[OBJECT_ID_BYTES];
    mode_t type;
    char name[256];
};

/* All of these give VERDICT_DAMAGED for a malformed bucket. A block of zeros is an empty one. */

struct bucket_reader {
    struct reader in;
    uint8_t depth;
    uint16_t left;
};

/* block is NULL for a hole. */
MUST_CHECK int bucket_open(const uint8_t *block, struct bucket_reader *out);
/* Returns 1 with the next entry, or 0 at the end. */
MUST_CHECK int bucket_next(struct bucket_reader *bucket, struct dir_entry *out);
/*
 * The one check of a directory's block, which a view makes before anyone sees it: it parses, and
 * it and all its entries belong at this index.
 */
MUST_CHECK int bucket_check(const uint8_t *block, uint64_t index);

/* -ENOENT if the name is absent. */
MUST_CHECK int bucket_find(const uint8_t *block, const char *name, struct dir_entry *out);

/* -ENOSPC if it is full. */
MUST_CHECK int bucket_insert(uint8_t *block, const struct dir_entry *entry);
bool bucket_name_is_legal(const char *name);
MUST_CHECK int bucket_remove(uint8_t *block, const char *name);
/* Moves the entries whose next bit is set into the empty sibling, and deepens both. */
MUST_CHECK int bucket_split(uint8_t *block, uint8_t *sibling);

/* The block that holds a position at a depth: the leading bits, reversed, so a split adds one. */
uint64_t bucket_index(uint64_t position, unsigned depth);

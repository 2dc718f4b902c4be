/* One version of a body on this machine: a file, or patches in one file over another. */
#pragma once

#include "format/header.h"

/* Places. */
struct patch {
    uint64_t first, count;
    bool is_hole;
};

struct body {
    int fd;
    int under;             /* has the places that no patch has; or negative */
    struct patch *patches; /* in order, by the time that it is read */
    size_t patch_count, patch_capacity;
    uint8_t stored[HEADER_BYTES_MAX];
    size_t stored_size;
    struct header header;
    struct {
        uint8_t digest[DIGEST_BYTES];
        uint8_t bytes[BLOCK_BYTES];
    } pages[HEIGHT_MAX]; /* the last one read of each level */
};

/* Takes the descriptor. NULL if out of memory. */
struct body *body_new(int fd);
void body_free(struct body *body);
DEFINE_AUTO(struct body, body_free)

/* Takes its header from its file. */
MUST_CHECK int body_load(struct body *body);
MUST_CHECK int body_add_patch(struct body *body, struct patch patch);
void body_sort_patches(struct body *body);

/* Zeros past the end of the file. */
MUST_CHECK int places_read(int fd, uint64_t first, size_t count, uint8_t *out);
MUST_CHECK int places_write(int fd, uint64_t first, struct span bytes);
/* VERDICT_DAMAGED unless they have that digest. */
MUST_CHECK int places_check(struct span bytes, const uint8_t digest[DIGEST_BYTES]);

/* Places that lie all in patches, or all outside. */
MUST_CHECK int body_read(const struct body *body, uint64_t first, size_t count, uint8_t *out);
/*
 * The entry for a block or a page, until the next call. -ENOENT above the tree's height, and
 * VERDICT_DAMAGED if a page on the way is.
 */
MUST_CHECK int body_entry(struct body *body, unsigned level, uint64_t index, const uint8_t **out);

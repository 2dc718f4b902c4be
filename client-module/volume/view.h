/*
 * One operation's sight of one version of an object. It keeps the pages that it has used, so the
 * operation makes progress however small the cache is. One thread at a time.
 *
 * Nothing here touches the network: what is not at hand gives -EAGAIN, and fetch.h brings it.
 */
#pragma once

#include "client-module/volume/ciphers.h"
#include "client-module/volume/object.h"

struct view {
    struct object *object;   /* borrowed */
    struct version *version; /* NULL until one is known */
    struct page **pages;
    size_t page_count;
    size_t page_capacity;
    struct block_choice choice; /* the last one used with this version */
};

/* Starts from the object's cached version, however old. */
struct view view_of(struct object *object);
void view_close(struct view *view);
void view_set_version(struct view *view, struct version *version);
/* Moves to the object's version if that was confirmed at since_ns or later. */
bool view_catch_up(struct view *view, int64_t since_ns);

struct page_key view_key(const struct view *view, unsigned level, uint64_t index,
                         const uint8_t entry[ENTRY_BYTES]);
/* What the entry authenticates at this position, valid until the view is closed. */
MUST_CHECK int view_page(struct view *view, unsigned level, uint64_t index,
                         const uint8_t entry[ENTRY_BYTES], struct span *out);
/*
 * Files a verified page. Takes over the reference. A sealed block stays out of the cache, and lasts
 * for this version only: a forged header could keep its entry and drop the range.
 */
MUST_CHECK int view_keep(struct view *view, unsigned level, uint64_t index,
                         const uint8_t entry[ENTRY_BYTES], struct page *page);

bool entry_is_hole(const uint8_t entry[ENTRY_BYTES]);
/* The entry for a block (level 0) or a tree page. Past the end it is a hole. */
MUST_CHECK int view_entry(struct view *view, unsigned level, uint64_t index, const uint8_t **out);
/* A block's plaintext, or NULL for a hole. */
MUST_CHECK int view_block(struct view *view, uint64_t index, const uint8_t **out);
MUST_CHECK int view_extensions(struct view *view, struct span *out);

/*
 * Verifies and decrypts a stored block, which is NULL if the server's file was too short.
 * -EKEYREJECTED if it is sealed to others.
 */
MUST_CHECK int view_decrypt(struct view *view, uint64_t index, const uint8_t entry[ENTRY_BYTES],
                            const uint8_t *stored, uint8_t *plain);

/*
 * One operation's sight of one version of an object, and the one way in for its stored pages,
 * blocks and spill. It keeps the pages that it has used, so the operation makes progress however
 * small the cache is. What it lacks gives VERDICT_NOT_AT_HAND. One thread at a time.
 */
#pragma once

#include "object/cache.h"
#include "object/ciphers.h"

enum want_kind {
    WANT_ENTRIES,    /* the tree pages above these blocks */
    WANT_BLOCKS,     /* those, and the blocks' plaintext in the view */
    WANT_COMPRESSED, /* the same, but only of blocks that are in compressed runs */
    WANT_STREAM,     /* those, and the stored blocks left with their source */
    WANT_EXTENSIONS, /* the spill; first and count are unused */
};

struct want {
    enum want_kind kind;
    uint64_t first;
    uint64_t count;
};

struct view;

/* What the user of the core provides. All but the keyring may be NULL. */
struct view_env {
    const struct keyring *keyring;
    struct cache *cache;
    /* For an edit: brings what is wanted of the view's own version, or says VERDICT_OVERTAKEN. */
    int (*supply)(struct view *view, const struct want *wants, size_t count);
    /* Hears which part of the object has failed, and gives the result to return for that. */
    int (*refuse)(const struct view *view, int result, const char *part);
    /* Whether others may be allowed to write blocks that they may not read. */
    bool (*is_guarded)(const struct view *view);
    /*
     * Judges the seals of a version, and notes there if they hold. VERDICT_SEALED or
     * VERDICT_OVERTAKEN if it cannot: the file may then be read, but no block written.
     */
    int (*check_seals)(const struct view *view, struct span list);
    bool compresses; /* what its edits store, where they may */
};

struct view {
    const struct view_env *env;
    struct object *object;   /* the user's own record of it, for the env's functions */
    struct version *version; /* NULL until one is known */
    struct page **pages;
    size_t page_count;
    size_t page_capacity;
    struct block_choice choice;        /* the last one used with this version */
    struct decompressor *decompressor; /* likewise */
};

void view_close(struct view *view);
void view_set_version(struct view *view, struct version *version);
/* Lets go of the pages that it has used since it had so many. */
void view_let_go(struct view *view, size_t page_count);

/* The one check of a tree path. Bytes past the end of the stored file count as zeros. */
MUST_CHECK int view_accept_page(struct view *view, unsigned level, uint64_t index,
                                struct span stored);
MUST_CHECK int view_accept_spill(struct view *view, struct span stored);
/*
 * Verifies and decrypts the block that has this entry, from the stored bytes of its run (run_of).
 * view_accept_block keeps it too, with the rest of that run.
 */
MUST_CHECK int view_decrypt(struct view *view, uint64_t index, const uint8_t entry[ENTRY_BYTES],
                            struct span stored, uint8_t *plain);
MUST_CHECK int view_accept_block(struct view *view, uint64_t index,
                                 const uint8_t entry[ENTRY_BYTES], struct span stored);

bool entry_is_hole(const uint8_t entry[ENTRY_BYTES]);
/* The entry for a block (level 0) or a tree page. Past the end it is a hole. */
MUST_CHECK int view_entry(struct view *view, unsigned level, uint64_t index, const uint8_t **out);
/* What the entry authenticates at this position, valid until the view lets go of it. */
MUST_CHECK int view_page(struct view *view, unsigned level, uint64_t index,
                         const uint8_t entry[ENTRY_BYTES], struct span *out);
/* Past the holes that the pages at hand show to be whole subtrees. BLOCKS_MAX at the end. */
uint64_t view_skip_holes(struct view *view, uint64_t block);
/* A block's plaintext, or NULL for a hole. */
MUST_CHECK int view_block(struct view *view, uint64_t index, const uint8_t **out);
MUST_CHECK int view_extensions(struct view *view, struct span *out);
/* Whatever rests on which blocks are sealed needs this first. It asks for the spill. */
MUST_CHECK int view_check_seals(struct view *view);

/* Whether new blocks are to be compressed. Rules and seals are for single blocks, so not there. */
bool view_may_compress(const struct view *view);

/* For the rest of the core. */
struct page_key view_key(const struct view *view, unsigned level, uint64_t index,
                         const uint8_t entry[ENTRY_BYTES]);
bool view_is_guarded(const struct view *view);
MUST_CHECK int view_supply(struct view *view, struct want want);
MUST_CHECK int view_refuse(const struct view *view, int result, const char *part);

/*
 * Verified tree pages, blocks and spills, filed under their position and the entry that
 * authenticates them there. That names the contents for good, so nothing here can go stale.
 * Thread-safe.
 */
#pragma once

#include "common/buffer.h"
#include "format/layout.h"

#include <uthash.h>

enum {
    SPILL_LEVEL = HEIGHT_MAX + 1 /* which no page of the tree has */
};

/* It is hashed as bytes, so it has no padding. */
struct page_key {
    uint8_t object_id[OBJECT_ID_BYTES];
    uint64_t level;
    uint64_t index;
    uint8_t entry[ENTRY_BYTES];
    uint64_t generation; /* the only one that the page serves, or zero */
};

/* Unchanging once it has been given to the cache. */
struct page {
    _Atomic unsigned references;
    struct page_key key;
    UT_hash_handle hh;        /* cache lock */
    struct page *prev, *next; /* cache lock; least recently used first */
    size_t size;
    uint8_t data[];
};

/* The data is not initialised. NULL if out of memory. */
struct page *page_new(size_t size);
void page_release(struct page *page);
DEFINE_AUTO(struct page, page_release)

struct cache {
    pthread_mutex_t lock;
    struct page *table;
    struct page *order;
    size_t bytes;
    size_t limit_bytes;
};

void cache_init(struct cache *cache, size_t limit_bytes);
void cache_clear(struct cache *cache);
/* A new reference, or NULL. */
struct page *cache_find(struct cache *cache, const struct page_key *key);
/* The caller keeps its own reference. */
void cache_add(struct cache *cache, struct page *page);
void cache_drop(struct cache *cache, const struct page_key *key);

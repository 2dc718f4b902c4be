#include "object/cache.h"

#include <assert.h>
#include <utlist.h>

struct page *page_new(size_t size)
{
    struct page *page = malloc(sizeof *page + size);

    if (page) {
        memset(page, 0, sizeof *page);
        page->references = 1;
        page->size = size;
    }
    return page;
}

void page_release(struct page *page)
{
    if (--page->references == 0)
        free(page);
}

void cache_init(struct cache *cache, size_t limit_bytes)
{
    *cache = (struct cache){.lock = PTHREAD_MUTEX_INITIALIZER, .limit_bytes = limit_bytes};
}

static struct page *search(struct cache *cache, const struct page_key *key)
{
    struct page *page;

    HASH_FIND(hh, cache->table, key, sizeof *key, page);
    return page;
}

static void evict(struct cache *cache, struct page *page)
{
    assert(page == cache->table || page->hh.prev);
    HASH_DEL(cache->table, page);
    DL_DELETE(cache->order, page);
    cache->bytes -= sizeof *page + page->size;
    page_release(page);
}

static void trim(struct cache *cache, size_t limit_bytes)
{
    while (cache->table && cache->order && cache->bytes > limit_bytes)
        evict(cache, cache->order);
}

void cache_clear(struct cache *cache)
{
    WITH_LOCK(&cache->lock);

    trim(cache, 0);
}

struct page *cache_find(struct cache *cache, const struct page_key *key)
{
    WITH_LOCK(&cache->lock);
    struct page *page = search(cache, key);

    if (page) {
        DL_DELETE(cache->order, page);
        DL_APPEND(cache->order, page);
        page->references++;
    }
    return page;
}

void cache_add(struct cache *cache, struct page *page)
{
    WITH_LOCK(&cache->lock);

    if (search(cache, &page->key))
        return;
    HASH_ADD(hh, cache->table, key, sizeof page->key, page);
    if (!page->hh.tbl) /* out of memory, and a cache may forget */
        return;
    DL_APPEND(cache->order, page);
    page->references++;
    cache->bytes += sizeof *page + page->size;
    trim(cache, cache->limit_bytes);
}

void cache_drop(struct cache *cache, const struct page_key *key)
{
    WITH_LOCK(&cache->lock);
    struct page *page = search(cache, key);

    if (page)
        evict(cache, page);
}

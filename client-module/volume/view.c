#include "client-module/volume/view.h"

#include "client-module/volume/extensions.h"

static const uint8_t hole[ENTRY_BYTES];

struct view view_of(struct object *object)
{
    return (struct view){.object = object, .version = object_version(object, INT64_MIN)};
}

void view_close(struct view *view)
{
    for (size_t i = 0; i < view->page_count; i++)
        page_release(view->pages[i]);
    free(view->pages);
    block_choice_clear(&view->choice);
    if (view->version)
        version_release(view->version);
    *view = (struct view){0};
}

static bool is_sealed(const struct page *page)
{
    return page->key.level == 0 && entry_key_of(page->key.entry).range;
}

void view_set_version(struct view *view, struct version *version)
{
    AUTO(version_release) struct version *old = view->version;

    view->version = version_hold(version);
    if (!old || version_equal(old, version))
        return;
    block_choice_clear(&view->choice);
    for (size_t i = 0; old->has_sealed_ranges && i < view->page_count; i++)
        if (is_sealed(view->pages[i]))
            memset(view->pages[i]->key.entry, 0, ENTRY_BYTES);
}

bool view_catch_up(struct view *view, int64_t since_ns)
{
    AUTO(version_release) struct version *version = object_version(view->object, since_ns);

    if (version)
        view_set_version(view, version);
    return version != NULL;
}

/*
 * Whoever may write a block of a guarded file could put back an entry from before they might read
 * it, without the ciphertext. So there a cached block serves only the version that it came with.
 */
struct page_key view_key(const struct view *view, unsigned level, uint64_t index,
                         const uint8_t entry[ENTRY_BYTES])
{
    struct page_key key = {.level = level, .index = index};

    memcpy(key.object_id, view->object->id, OBJECT_ID_BYTES);
    memcpy(key.entry, entry, ENTRY_BYTES);
    if (level == 0 && view->object->guarded)
        key.generation = view->version->generation;
    return key;
}

static int pin(struct view *view, struct page *page)
{
    if (view->page_count == view->page_capacity) {
        size_t capacity = view->page_capacity ? 2 * view->page_capacity : 16;
        struct page **pages = reallocarray(view->pages, capacity, sizeof(void *));

        if (!pages) {
            page_release(page);
            return -ENOMEM;
        }
        view->pages = pages;
        view->page_capacity = capacity;
    }
    view->pages[view->page_count++] = page;
    return 0;
}

static struct page *find_pinned(const struct view *view, const struct page_key *key)
{
    for (size_t i = view->page_count; i > 0; i--)
        if (memcmp(&view->pages[i - 1]->key, key, offsetof(struct page_key, generation)) == 0)
            return view->pages[i - 1];
    return NULL;
}

int view_page(struct view *view, unsigned level, uint64_t index, const uint8_t entry[ENTRY_BYTES],
              struct span *out)
{
    const struct page_key key = view_key(view, level, index, entry);
    struct page *page = find_pinned(view, &key);

    if (!page) {
        page = cache_find(&view->object->volume->cache, &key);
        if (!page)
            return -EAGAIN;
        TRY(pin(view, page));
    }
    *out = span_of(page->data, page->size);
    return 0;
}

int view_keep(struct view *view, unsigned level, uint64_t index, const uint8_t entry[ENTRY_BYTES],
              struct page *page)
{
    page->key = view_key(view, level, index, entry);
    if (!is_sealed(page))
        cache_add(&view->object->volume->cache, page);
    return pin(view, page);
}

bool entry_is_hole(const uint8_t entry[ENTRY_BYTES])
{
    return memcmp(entry, hole, ENTRY_BYTES) == 0;
}

int view_entry(struct view *view, unsigned level, uint64_t index, const uint8_t **out)
{
    uint64_t blocks = view->version->blocks;
    unsigned at = layout_height(blocks);
    const uint8_t *entry;

    *out = hole;
    if (!blocks || level > at || index > layout_index(level, blocks - 1))
        return 0;
    entry = view->version->top + layout_index(at - level, index) * ENTRY_BYTES;
    while (at > level && !entry_is_hole(entry)) {
        struct span page;

        TRY(view_page(view, at, layout_index(at - level, index), entry, &page));
        at--;
        entry = page.data + layout_index(at - level, index) % PAGE_ENTRIES * ENTRY_BYTES;
    }
    *out = entry;
    return 0;
}

int view_block(struct view *view, uint64_t index, const uint8_t **out)
{
    const uint8_t *entry;
    struct span block = {0};

    TRY(view_entry(view, 0, index, &entry));
    if (!entry_is_hole(entry))
        TRY(view_page(view, 0, index, entry, &block));
    *out = block.data;
    return 0;
}

int view_extensions(struct view *view, struct span *out)
{
    struct header header;
    struct span padded;

    *out = view->version->meta.extensions;
    if (!view->version->spill_bytes)
        return 0;
    version_header(view->version, &header);
    TRY(view_page(view, SPILL_LEVEL, 0, header.spill_digest, &padded));
    return object_refuse(view->object, NULL, extensions_unpad(padded, out), "spill");
}

int view_decrypt(struct view *view, uint64_t index, const uint8_t entry[ENTRY_BYTES],
                 const uint8_t *stored, uint8_t *plain)
{
    struct span list = {0};
    int result = -EBADMSG;

    if (entry_key_of(entry).range && view->version->has_sealed_ranges)
        TRY(view_extensions(view, &list));
    if (stored)
        result = version_cipher(view->object->volume->keyring, view->version, list, index, entry,
                                &view->choice);
    if (result == 0)
        result = block_open(view->choice.cipher, index, entry, stored, plain);
    return object_refuse(view->object, NULL, result, "data");
}

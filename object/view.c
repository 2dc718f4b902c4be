#include "object/view.h"

#include "format/digest.h"
#include "object/bucket.h"
#include "object/compression.h"
#include "object/extensions.h"
#include "object/spill.h"

#include <string.h>
#include <sys/param.h>

static const uint8_t hole[ENTRY_BYTES];

void view_let_go(struct view *view, size_t page_count)
{
    while (view->page_count > page_count)
        page_release(view->pages[--view->page_count]);
}

void view_close(struct view *view)
{
    view_let_go(view, 0);
    free(view->pages);
    block_choice_clear(&view->choice);
    decompressor_free(view->decompressor);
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
    decompressor_free(TAKE(view->decompressor));
    for (size_t i = 0; old->has_sealed_ranges && i < view->page_count; i++)
        if (is_sealed(view->pages[i]))
            memset(view->pages[i]->key.entry, 0, ENTRY_BYTES);
}

bool view_is_guarded(const struct view *view)
{
    return view->env->is_guarded && view->env->is_guarded(view);
}

bool view_may_compress(const struct view *view)
{
    return view->env->compresses && S_ISREG(view->version->meta.stat.st_mode) &&
           !view->version->has_sealed_ranges && !view_is_guarded(view);
}

int view_supply(struct view *view, struct want want)
{
    return view->env->supply ? view->env->supply(view, &want, 1) : 0;
}

int view_refuse(const struct view *view, int result, const char *part)
{
    return result < 0 && view->env->refuse ? view->env->refuse(view, result, part) : result;
}

/*
 * Whoever may write a block of a guarded file could put back an entry from before they might read
 * it, without the ciphertext. So there a cached block serves only the version that it came with.
 */
struct page_key view_key(const struct view *view, unsigned level, uint64_t index,
                         const uint8_t entry[ENTRY_BYTES])
{
    struct page_key key = {.level = level, .index = index};

    memcpy(key.object_id, view->version->object_id, OBJECT_ID_BYTES);
    memcpy(key.entry, entry, ENTRY_BYTES);
    if (level == 0 && view_is_guarded(view))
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
        page = view->env->cache ? cache_find(view->env->cache, &key) : NULL;
        if (!page)
            return VERDICT_NOT_AT_HAND;
        TRY(pin(view, page));
    }
    *out = span_of(page->data, page->size);
    return 0;
}

/*
 * Takes over the reference. A sealed block stays out of the cache, and lasts for this version only:
 * a forged header could keep its entry and drop the range.
 */
static int keep(struct view *view, unsigned level, uint64_t index, const uint8_t entry[ENTRY_BYTES],
                struct page *page)
{
    page->key = view_key(view, level, index, entry);
    if (view->env->cache && !is_sealed(page))
        cache_add(view->env->cache, page);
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

uint64_t view_skip_holes(struct view *view, uint64_t block)
{
    const unsigned height = layout_height(view->version->blocks);

    for (unsigned level = height; level > 0 && block < view->version->blocks;) {
        const uint8_t *entry;

        if (view_entry(view, level, layout_index(level, block), &entry) < 0)
            break;
        if (entry_is_hole(entry)) {
            block = (layout_index(level, block) + 1) << (PAGE_ENTRY_BITS * level);
            level = height;
        } else {
            level--;
        }
    }
    return block < view->version->blocks ? block : BLOCKS_MAX;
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

static int check_seals(const struct view *view, struct span list)
{
    if (view->version->seals_hold || !view->env->check_seals)
        return 0;
    return view_refuse(view, view->env->check_seals(view, list), "list of keys");
}

static int check_seals_for_reading(const struct view *view, struct span list)
{
    const int result = check_seals(view, list);

    return result == VERDICT_SEALED || result == VERDICT_OVERTAKEN ? 0 : result;
}

static int find_extensions(struct view *view, struct span *out)
{
    struct header header;
    struct span padded;

    *out = view->version->meta.extensions;
    if (!view->version->spill_bytes)
        return 0;
    version_header(view->version, &header);
    TRY(view_page(view, SPILL_LEVEL, 0, header.spill_digest, &padded));
    return view_refuse(view, extensions_unpad(padded, out), "spill");
}

int view_extensions(struct view *view, struct span *out)
{
    TRY(find_extensions(view, out));
    return check_seals_for_reading(view, *out);
}

int view_check_seals(struct view *view)
{
    struct span list;

    if (view->version->seals_hold)
        return 0;
    TRY(view_supply(view, (struct want){.kind = WANT_EXTENSIONS}));
    TRY(find_extensions(view, &list));
    return check_seals(view, list);
}

/* Even with its parent missing a page is safe to keep, since it is filed under its digest. */
int view_accept_page(struct view *view, unsigned level, uint64_t index, struct span stored)
{
    AUTO(page_release) struct page *page = NULL;
    uint8_t digest[DIGEST_BYTES];
    const uint8_t *entry;
    const bool is_expected = view_entry(view, level, index, &entry) == 0;

    if (!is_expected && stored.size < BLOCK_BYTES)
        return 0;
    page = page_new(BLOCK_BYTES);
    if (!page)
        return -ENOMEM;
    stored.size = MIN(stored.size, BLOCK_BYTES);
    if (stored.size)
        memcpy(page->data, stored.data, stored.size);
    memset(page->data + stored.size, 0, BLOCK_BYTES - stored.size);
    TRY(digest_of(span_of(page->data, BLOCK_BYTES), digest));
    if (is_expected && memcmp(digest, entry, DIGEST_BYTES) != 0)
        return view_refuse(view, VERDICT_DAMAGED, "tree");
    return keep(view, level, index, digest, TAKE(page));
}

int view_accept_spill(struct view *view, struct span stored)
{
    AUTO(page_release) struct page *page = NULL;
    struct header header;
    struct span list;

    version_header(view->version, &header);
    stored.size = MIN(stored.size, header.spill_bytes);
    TRY(view_refuse(view, spill_open(view->env->keyring, &header, stored, &page), "spill"));
    TRY(view_refuse(view, extensions_unpad(span_of(page->data, page->size), &list), "spill"));
    TRY(check_seals_for_reading(view, list));
    return keep(view, SPILL_LEVEL, 0, header.spill_digest, TAKE(page));
}

static int decompress_block(struct view *view, uint64_t index, const uint8_t entry[ENTRY_BYTES],
                            struct span stored, uint8_t *plain)
{
    const uint8_t *run;

    if (entry_key_of(entry).range || !S_ISREG(view->version->meta.stat.st_mode))
        return VERDICT_DAMAGED;
    TRY(version_cipher(view->env->keyring, view->version, span_of(NULL, 0), index, entry,
                       &view->choice));
    TRY(decompressor_open(&view->decompressor, view->choice.cipher, index, entry, stored, &run));
    memcpy(plain, run + index % RUN_BLOCKS * BLOCK_BYTES, BLOCK_BYTES);
    return 0;
}

int view_decrypt(struct view *view, uint64_t index, const uint8_t entry[ENTRY_BYTES],
                 struct span stored, uint8_t *plain)
{
    struct span list = {0};
    int result = VERDICT_DAMAGED;

    if (entry_codec_of(entry) == CODEC_ZSTD)
        return view_refuse(view, decompress_block(view, index, entry, stored, plain), "data");
    if (entry_key_of(entry).range && view->version->has_sealed_ranges)
        TRY(view_extensions(view, &list));
    if (stored.size >= BLOCK_BYTES)
        result =
            version_cipher(view->env->keyring, view->version, list, index, entry, &view->choice);
    if (result == 0)
        result = block_open(view->choice.cipher, index, entry, stored.data, plain);
    TRY(view_refuse(view, result, "data"));
    if (!S_ISDIR(view->version->meta.stat.st_mode))
        return 0;
    return view_refuse(view, bucket_check(plain, index), "list of entries");
}

static int accept_one(struct view *view, uint64_t index, const uint8_t entry[ENTRY_BYTES],
                      struct span stored)
{
    AUTO(page_release) struct page *page = page_new(BLOCK_BYTES);

    if (!page)
        return -ENOMEM;
    TRY(view_decrypt(view, index, entry, stored, page->data));
    return keep(view, 0, index, entry, TAKE(page));
}

int view_accept_block(struct view *view, uint64_t index, const uint8_t entry[ENTRY_BYTES],
                      struct span stored)
{
    const struct run run = run_of(index, entry);
    struct span known;

    for (uint64_t each = run.first; each < run.first + run.blocks; each++)
        if (!run_is_compressed(run) || view_page(view, 0, each, entry, &known) < 0)
            TRY(accept_one(view, each, entry, stored));
    return 0;
}

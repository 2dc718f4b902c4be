#include "client-module/repair/scan.h"

#include "client-module/nfs/ordinary.h"
#include "client-module/volume/extensions.h"
#include "client-module/volume/spill.h"
#include "format/digest.h"
#include "format/stage.h"

#include <sys/param.h>

struct reading {
    struct scan *scan;
    struct volume *volume;
    const struct stored_file *probe;
};

int scan_read(struct volume *volume, const struct stored_file *probe, struct place first,
              size_t count, uint8_t *out, size_t *got)
{
    AUTO(nfs_call_free) struct nfs_call *call = nfs_call_new(volume->store.client, NFS_CALL_CHUNKS);
    const bool is_directory = S_ISDIR(probe->stat.st_mode);
    struct span header = {0};
    struct span data = {0};
    int result;

    if (!call)
        return -ENOMEM;
    memset(out, 0, count * BLOCK_BYTES);
    nfs_putfh(call, &probe->fh);
    if (is_directory)
        nfs_lookup(call, DIRECTORY_BODY_NAME);
    nfs_getxattr(call, KEY_HEADER, &header);
    nfs_read(call, first.at * BLOCK_BYTES, count * BLOCK_BYTES, &data);
    result = nfs_call_run(call);
    if (nfs_call_succeeded(call) + 1 < nfs_call_added(call))
        return result == -ENOENT || result == -ENODATA ? REPAIR_CHANGED : fetch_result(result);
    if (!span_equal(header, probe->version->stored))
        return REPAIR_CHANGED;
    result = fetch_result(result);
    *got = MIN(data.size, count * BLOCK_BYTES);
    if (result == 0 && *got < count * BLOCK_BYTES && !nfs_call_at_eof(call))
        result = fetch_confirm_end(volume, &probe->fh, is_directory, first.at * BLOCK_BYTES + *got);
    TRY(result == -EIO ? REPAIR_UNREADABLE : result);
    if (*got)
        memcpy(out, data.data, *got);
    return 0;
}

/* Returns 1 if the caller may not read them. */
static int read_places(const struct reading *reading, struct place first, size_t count,
                       uint8_t *out)
{
    size_t got;
    int result = scan_read(reading->volume, reading->probe, first, count, out, &got);

    if (result != -EACCES)
        return result;
    reading->scan->closed = true;
    return 1;
}

/* Returns 1 if the block is sound. */
static int open_block(const struct reading *reading, uint64_t index, const uint8_t *entry,
                      const uint8_t *stored, uint8_t *plain)
{
    struct scan *scan = reading->scan;
    int result;

    if (entry_is_hole(entry))
        return 0;
    result = version_cipher(reading->volume->keyring, reading->probe->version, scan->extensions,
                            index, entry, &scan->choice);
    if (result == 0)
        result = block_open(scan->choice.cipher, index, entry, stored, plain);
    if (result == -EBADMSG && !(scan->closed && entry_key_of(entry).range))
        return stretches_add(&scan->lost, index, index + 1);
    /* A seal's key may lie in a spill that was denied. */
    if (result != -EKEYREJECTED && result != -EBADMSG)
        return result < 0 ? result : 1;
    scan->closed = true;
    return 0;
}

/* The blocks under one page, which lie together but for the first pages of their levels. */
static int scan_blocks(const struct reading *reading, const uint8_t *entries, uint64_t first,
                       size_t count)
{
    struct scan *scan = reading->scan;
    const struct place start = layout_place(0, first);
    const size_t places = layout_place(0, first + count - 1).at + 1 - start.at;
    AUTO_FREE uint8_t *stored = malloc((places + count) * BLOCK_BYTES);
    uint8_t *plain;
    size_t run = 0;
    int result;

    if (!stored)
        return -ENOMEM;
    plain = stored + places * BLOCK_BYTES;
    result = read_places(reading, start, places, stored);
    if (result)
        return MIN(result, 0);
    for (size_t i = 0; i <= count; i++) {
        result = i == count
                     ? 0
                     : open_block(reading, first + i, entries + i * ENTRY_BYTES,
                                  stored + (layout_place(0, first + i).at - start.at) * BLOCK_BYTES,
                                  plain + i * BLOCK_BYTES);
        TRY(result);
        if (!result && run && scan->take)
            TRY(scan->take(scan->context, first + i - run, run, plain + (i - run) * BLOCK_BYTES));
        run = result ? run + 1 : 0;
    }
    return 0;
}

/* Leaves *out NULL unless the page is there and sound. */
static int open_page(const struct reading *reading, unsigned level, uint64_t index,
                     const uint8_t *entry, struct page **out)
{
    AUTO(page_release) struct page *page = page_new(BLOCK_BYTES);
    const unsigned shift = PAGE_ENTRY_BITS * level;
    struct scan *scan = reading->scan;
    uint8_t digest[DIGEST_BYTES];
    int result = page ? read_places(reading, layout_place(level, index), 1, page->data) : -ENOMEM;

    if (result)
        return MIN(result, 0);
    TRY(digest_of(span_of(page->data, BLOCK_BYTES), digest));
    if (memcmp(digest, entry, DIGEST_BYTES) != 0) {
        TRY(stretches_add(&scan->bad_pages[level - 1], index, index + 1));
        return stretches_add(&scan->lost, index << shift,
                             MIN((index + 1) << shift, reading->probe->version->blocks));
    }
    /* Mending a directory edits these, and could not fetch one from above a damaged page. */
    if (S_ISDIR(reading->probe->stat.st_mode)) {
        page->key = (struct page_key){.level = level, .index = index};
        memcpy(page->key.object_id, reading->probe->version->object_id, OBJECT_ID_BYTES);
        memcpy(page->key.entry, entry, ENTRY_BYTES);
        cache_add(&reading->volume->cache, page);
    }
    *out = TAKE(page);
    return 0;
}

/* NOLINTNEXTLINE(misc-no-recursion): at most HEIGHT_MAX deep */
static int scan_entries(const struct reading *reading, unsigned level, const uint8_t *entries,
                        uint64_t first)
{
    const uint64_t last = layout_index(level, reading->probe->version->blocks - 1);
    const size_t count = MIN(last + 1 - first, (uint64_t)PAGE_ENTRIES);

    if (bytes_are_zero(entries, count * ENTRY_BYTES))
        return 0;
    if (level == 0)
        return scan_blocks(reading, entries, first, count);
    for (size_t i = 0; i < count; i++) {
        AUTO(page_release) struct page *page = NULL;

        if (!entry_is_hole(entries + i * ENTRY_BYTES))
            TRY(open_page(reading, level, first + i, entries + i * ENTRY_BYTES, &page));
        if (page)
            TRY(scan_entries(reading, level - 1, page->data, (first + i) * PAGE_ENTRIES));
    }
    return 0;
}

static int scan_spill(const struct reading *reading)
{
    const size_t places = layout_blocks_for(reading->probe->version->spill_bytes);
    AUTO_FREE uint8_t *stored = malloc(places * BLOCK_BYTES);
    struct scan *scan = reading->scan;
    struct header header;
    int result;

    version_header(reading->probe->version, &header);
    result = stored ? read_places(reading, layout_end(header.blocks), places, stored) : -ENOMEM;
    if (result)
        return MIN(result, 0);
    result = spill_open(reading->volume->keyring, &header, span_of(stored, header.spill_bytes),
                        &scan->spill);
    scan->spill_lost = result == -EBADMSG;
    if (result < 0)
        return scan->spill_lost ? 0 : result;
    return extensions_unpad(span_of(scan->spill->data, scan->spill->size), &scan->extensions);
}

int scan_run(struct scan *scan, struct volume *volume, const struct stored_file *probe)
{
    const struct reading reading = {scan, volume, probe};
    const struct version *version = probe->version;

    scan->extensions = version->meta.extensions;
    if (version->spill_bytes)
        TRY(scan_spill(&reading));
    return version->blocks ? scan_entries(&reading, layout_height(version->blocks), version->top, 0)
                           : 0;
}

void scan_close(struct scan *scan)
{
    stretches_clear(&scan->lost);
    for (unsigned i = 0; i < HEIGHT_MAX; i++)
        stretches_clear(&scan->bad_pages[i]);
    if (scan->spill)
        page_release(scan->spill);
    block_choice_clear(&scan->choice);
}

bool scan_found_damage(const struct scan *scan)
{
    return scan->lost.count || scan->spill_lost;
}

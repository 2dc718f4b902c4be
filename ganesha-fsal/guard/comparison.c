#include "ganesha-fsal/guard/comparison.h"

#include "format/digest.h"
#include "format/entry.h"
#include "ganesha-fsal/transaction/transaction.h"

enum {
    PAGES_MAX = 4096,           /* a client's largest update touches a few dozen */
    SEARCHED_PAGES_MAX = 65536, /* those of 32 GiB */
    KEY_INDEXES = 256,
};

struct comparison {
    const struct caller_rights *caller;
    const struct staged *object;
    const struct chain_link *link; /* NULL outside a chain */
    unsigned old_height;
    unsigned pages;
    unsigned searched;
    uint64_t added[KEY_INDEXES]; /* leaf entries, by the key that they name */
    uint64_t removed[KEY_INDEXES];
};

static const uint8_t hole[ENTRY_BYTES];

static bool is_hole(const uint8_t *entry)
{
    return entry && bytes_are_zero(entry, ENTRY_BYTES);
}

/* What a place holds once the transactions ahead in the chain are applied. */
static int read_stored(const struct comparison *comparison, struct place place,
                       uint8_t page[BLOCK_BYTES])
{
    COMPAT_IO(io, NULL, place.at * BLOCK_BYTES, page, BLOCK_BYTES);

    if (comparison->link && chain_pending_page(comparison->link, place.at * BLOCK_BYTES, page))
        return 0;
    memset(page, 0, BLOCK_BYTES);
    return result_of(below_read(comparison->object->body, true, io));
}

/* The last edit that changes any bytes from one place up to another, or NULL. */
static const struct edit *last_edit(const struct staged *object, struct place first,
                                    struct place end)
{
    for (unsigned i = object->edit_count; i-- > 0;) {
        const struct edit *edit = &object->edits[i];

        if (edit->kind != EDIT_ALLOCATE && edit->length && edit->offset < end.at * BLOCK_BYTES &&
            edit->offset + edit->length > first.at * BLOCK_BYTES)
            return edit;
    }
    return NULL;
}

/* What a place will hold once the edits are made. */
static int read_staged(const struct comparison *comparison, struct place place,
                       uint8_t page[BLOCK_BYTES])
{
    const struct edit *edit = last_edit(comparison->object, place, (struct place){place.at + 1});

    if (!edit)
        return read_stored(comparison, place, page);
    if (edit->kind == EDIT_WRITE)
        memcpy(page, edit->data + (place.at * BLOCK_BYTES - edit->offset), BLOCK_BYTES);
    else
        memset(page, 0, BLOCK_BYTES);
    return 0;
}

/* -EBADMSG unless the page has the entry as its digest. */
static int verify(const uint8_t page[BLOCK_BYTES], const uint8_t *entry)
{
    uint8_t digest[DIGEST_BYTES];

    TRY(digest_of(span_of(page, BLOCK_BYTES), digest));
    return memcmp(digest, entry, DIGEST_BYTES) == 0 ? 0 : -EBADMSG;
}

/*
 * A tree that grows taller has items above its old top. The first of each level has no old entry,
 * which is NULL here. The lowest of them holds the old top, and the others hold only their first.
 */
static int load_old(const struct comparison *comparison, unsigned level, uint64_t index,
                    const uint8_t *entry, uint8_t page[BLOCK_BYTES])
{
    const struct staged *object = comparison->object;

    if (entry && !is_hole(entry)) {
        TRY(read_stored(comparison, layout_place(level, index), page));
        return verify(page, entry) < 0 ? -EIO : 0;
    }
    memset(page, 0, BLOCK_BYTES);
    if (!entry && level == comparison->old_height + 1)
        memcpy(page, object->old_header.top, sizeof object->old_header.top);
    return 0;
}

static int load_new(const struct comparison *comparison, unsigned level, uint64_t index,
                    const uint8_t *entry, uint8_t page[BLOCK_BYTES])
{
    if (is_hole(entry)) {
        memset(page, 0, BLOCK_BYTES);
        return 0;
    }
    TRY(read_staged(comparison, layout_place(level, index), page));
    if (verify(page, entry) < 0)
        return caller_rights_deny(comparison->caller, "write tree",
                                  index << (PAGE_ENTRY_BITS * level));
    return 0;
}

/* Every page of an item lies among its blocks, or just before the first. */
static bool is_edited(const struct staged *object, unsigned level, uint64_t index)
{
    const unsigned bits = PAGE_ENTRY_BITS * level;

    return level && last_edit(object, index ? layout_place(level, index) : (struct place){0},
                              layout_end((index + 1) << bits));
}

static int compare_leaf(struct comparison *comparison, uint64_t block, const uint8_t *old,
                        const uint8_t *new)
{
    TRY(caller_rights_require_places(comparison->caller, RIGHT_WRITE, block, block + 1, "write"));
    /* Clients would take other people's blocks for part of its run. */
    if (entry_codec_of(new) != CODEC_NONE)
        return caller_rights_deny(comparison->caller, "write tree", block);
    comparison->removed[entry_key_of(old).index] += !is_hole(old);
    comparison->added[entry_key_of(new).index] += !is_hole(new);
    return 0;
}

static int compare_item(struct comparison *comparison, unsigned level, uint64_t index,
                        const uint8_t *old, const uint8_t *new)
{
    const uint64_t block = index << (PAGE_ENTRY_BITS * level);
    const bool same = old && memcmp(old, new, ENTRY_BYTES) == 0;
    const bool past_end = block >= comparison->object->header.blocks;
    uint8_t old_page[BLOCK_BYTES];
    uint8_t new_page[BLOCK_BYTES];

    if (same && (past_end || is_hole(new) || !is_edited(comparison->object, level, index)))
        return 0;
    /* An entry past the end would lie in wait for whoever appends. */
    if (past_end || (level && ++comparison->pages > PAGES_MAX))
        return caller_rights_deny(comparison->caller, "write tree", block);
    if (level == 0)
        return old ? compare_leaf(comparison, block, old, new) : -EIO;
    TRY(load_old(comparison, level, index, old, old_page));
    TRY(load_new(comparison, level, index, new, new_page));
    for (size_t i = 0; i < PAGE_ENTRIES; i++) {
        const bool above_old_top = !old && i == 0 && level > comparison->old_height + 1;

        TRY(compare_item(comparison, level - 1, index * PAGE_ENTRIES + i,
                         above_old_top ? NULL : old_page + i * ENTRY_BYTES,
                         new_page + i * ENTRY_BYTES));
    }
    return 0;
}

static int compare_trees(struct comparison *comparison)
{
    const struct staged *object = comparison->object;
    const unsigned height = layout_height(object->header.blocks);

    for (size_t i = 0; i < TOP_ENTRIES; i++) {
        const uint8_t *old = object->old_header.top[i];

        if (height > comparison->old_height)
            old = i ? hole : NULL;
        TRY(compare_item(comparison, height, i, old, object->header.top[i]));
    }
    return 0;
}

/* Whether any leaf below the new tree's item names the key, or that cannot be ruled out. */
static bool may_use_key(struct comparison *comparison, unsigned level, uint64_t index,
                        const uint8_t *entry, unsigned key)
{
    uint8_t page[BLOCK_BYTES];

    if (is_hole(entry) || level == 0)
        return !is_hole(entry) && entry_key_of(entry).index == key;
    if (++comparison->searched > SEARCHED_PAGES_MAX ||
        read_staged(comparison, layout_place(level, index), page) < 0 || verify(page, entry) < 0)
        return true;
    for (size_t i = 0; i < PAGE_ENTRIES; i++)
        if (may_use_key(comparison, level - 1, index * PAGE_ENTRIES + i, page + i * ENTRY_BYTES,
                        key))
            return true;
    return false;
}

/* Truncation leaves a count too high, and such a key could otherwise never be retired. */
static bool key_is_unused(struct comparison *comparison, unsigned key)
{
    const struct header *header = &comparison->object->header;

    for (size_t i = 0; i < TOP_ENTRIES; i++)
        if (may_use_key(comparison, layout_height(header->blocks), i, header->top[i], key))
            return false;
    return true;
}

/*
 * Clients drop a key whose live count is zero. So that count must follow the entries: too low, or
 * so high that it wraps, it would have a later writer orphan other people's blocks.
 */
static bool key_is_sound(struct comparison *comparison, unsigned index)
{
    const struct header *header = &comparison->object->header;
    const struct header_key *old = header_find_key(&comparison->object->old_header, index);
    const struct header_key *new = header_find_key(header, index);
    const uint64_t before = old ? old->live : 0;
    const uint64_t kept = before - MIN(before, comparison->removed[index]);
    const uint64_t live = kept + comparison->added[index];

    if (!new)
        return !comparison->added[index] && (!kept || key_is_unused(comparison, index));
    if (old && (!header_same_key(old, new) || new->uses < old->uses))
        return false;
    return new->live >= live &&new->live <= MAX(live, header->blocks);
}

static bool keys_are_sound(struct comparison *comparison)
{
    const struct header *header = &comparison->object->header;

    for (const struct header_key *key = header->keys; key < header->keys + header->key_count; key++)
        if (header_find_key(header, key->index) != key)
            return false;
    for (unsigned index = 0; index < KEY_INDEXES; index++)
        if (!key_is_sound(comparison, index))
            return false;
    return header->suite == comparison->object->old_header.suite;
}

int comparison_check(const struct caller_rights *caller, const struct staged *object,
                     const struct chain_link *link)
{
    struct comparison comparison = {caller, object, link,
                                    .old_height = layout_height(object->old_header.blocks)};

    TRY(compare_trees(&comparison));
    return keys_are_sound(&comparison) ? 0 : caller_rights_deny(caller, "write keys", NO_BLOCK);
}

/* Changes to the hash tree within an edit. */
#include "object/edit.h"

#include "format/digest.h"
#include "object/compression.h"

#include <assert.h>
#include <string.h>
#include <sys/param.h>

struct draft_page *tree_find_draft(struct edit *edit, unsigned level, uint64_t index)
{
    for (size_t i = edit->draft_count; i > 0; i--) {
        struct draft_page *draft = &edit->drafts[i - 1];

        if (draft->page && draft->level == level && draft->index == index)
            return draft;
    }
    return NULL;
}

/* A changeable copy of the page or block that an entry of the base version names. */
static int draft_of(struct edit *edit, unsigned level, uint64_t index, const uint8_t *entry,
                    uint8_t **out)
{
    struct draft_page *draft = tree_find_draft(edit, level, index);
    AUTO(page_release) struct page *page = NULL;
    struct span old = {0};

    if (draft) {
        *out = draft->page->data;
        return 0;
    }
    if (!entry_is_hole(entry) && view_page(edit->view, level, index, entry, &old) < 0) {
        struct want want = {level ? WANT_ENTRIES : WANT_BLOCKS, index << (PAGE_ENTRY_BITS * level),
                            1};

        TRY(view_supply(edit->view, want));
        TRY(view_page(edit->view, level, index, entry, &old));
    }
    page = page_new(BLOCK_BYTES);
    draft = page ? reallocarray(edit->drafts, edit->draft_count + 1, sizeof *draft) : NULL;
    if (!draft)
        return -ENOMEM;
    if (old.size == BLOCK_BYTES)
        memcpy(page->data, old.data, BLOCK_BYTES);
    else
        memset(page->data, 0, BLOCK_BYTES);
    *out = page->data;
    edit->drafts = draft;
    draft += edit->draft_count++;
    *draft = (struct draft_page){.level = level, .index = index, .page = TAKE(page)};
    memcpy(draft->replaces, entry, ENTRY_BYTES);
    return 0;
}

int edit_blank_page(struct edit *edit, unsigned level, uint64_t index)
{
    static const uint8_t hole[ENTRY_BYTES];
    uint8_t *page;

    return draft_of(edit, level, index, hole, &page);
}

int tree_slot(struct edit *edit, unsigned level, uint64_t index, uint8_t **out)
{
    unsigned at = layout_height(edit->header.blocks);
    uint8_t *entry = edit->header.top[layout_index(at - level, index)];

    while (at > level) {
        uint8_t *page;

        TRY(draft_of(edit, at, layout_index(at - level, index), entry, &page));
        at--;
        entry = page + layout_index(at - level, index) % PAGE_ENTRIES * ENTRY_BYTES;
    }
    *out = entry;
    return 0;
}

static int page_of(struct edit *edit, unsigned level, uint64_t index, uint8_t **out)
{
    uint8_t *slot;

    TRY(tree_slot(edit, level, index, &slot));
    return draft_of(edit, level, index, slot, out);
}

static void count_entry(struct header *header, const uint8_t *entry, bool added)
{
    if (entry_is_hole(entry))
        return;
    for (struct header_key *key = header->keys; key < header->keys + header->key_count; key++) {
        if (key->index != entry_key_of(entry).index)
            continue;
        key->uses += added;
        if (added)
            key->live++;
        else if (key->live)
            key->live--;
    }
}

int tree_set_leaf(struct edit *edit, uint64_t index, const uint8_t entry[ENTRY_BYTES])
{
    uint8_t *slot;

    TRY(tree_slot(edit, 0, index, &slot));
    if (edit->reservation.unwritten && entry_is_hole(slot) && !entry_is_hole(entry) &&
        reservation_covers(&edit->reservation, index)) {
        edit->reservation.unwritten--;
        edit->reservation_changed = true;
    }
    count_entry(&edit->header, slot, false);
    memcpy(slot, entry, ENTRY_BYTES);
    count_entry(&edit->header, slot, true);
    return 0;
}

static int grow(struct edit *edit, uint64_t blocks)
{
    static const uint8_t hole[ENTRY_BYTES];
    struct header *header = &edit->header;
    bool empty = bytes_are_zero(header->top, sizeof header->top) && !edit->draft_count;

    /* The top moves down into the first page of each new level. */
    for (unsigned level = layout_height(header->blocks) + 1;
         !empty && level <= layout_height(blocks); level++) {
        uint8_t *page;

        TRY(draft_of(edit, level, 0, hole, &page));
        memcpy(page, header->top, sizeof header->top);
        memset(header->top, 0, sizeof header->top);
    }
    header->blocks = blocks;
    return 0;
}

/* Clears every entry after those on the path to the last block that stays. */
static int cut_after(struct edit *edit, uint64_t last)
{
    unsigned height = layout_height(edit->header.blocks);

    for (unsigned level = 0; level <= height; level++) {
        uint64_t index = layout_index(level, last);
        unsigned after =
            level == height ? TOP_ENTRIES - 1 - index : PAGE_ENTRIES - 1 - index % PAGE_ENTRIES;
        uint8_t *slot;

        TRY(tree_slot(edit, level, index, &slot));
        for (size_t i = 1; level == 0 && i <= after; i++)
            count_entry(&edit->header, slot + i * ENTRY_BYTES, false);
        memset(slot + ENTRY_BYTES, 0, (size_t)after * ENTRY_BYTES);
    }
    return 0;
}

static int shrink(struct edit *edit, uint64_t blocks)
{
    struct header *header = &edit->header;
    unsigned height = layout_height(blocks);

    if (blocks == 0) {
        memset(header->top, 0, sizeof header->top);
    } else {
        TRY(cut_after(edit, blocks - 1));
        if (height < layout_height(header->blocks)) {
            uint8_t *page;

            TRY(page_of(edit, height + 1, 0, &page));
            memcpy(header->top, page, sizeof header->top);
        }
    }
    header->blocks = blocks;
    for (size_t i = 0; i < edit->draft_count; i++) {
        struct draft_page *draft = &edit->drafts[i];

        if (draft->page && (!blocks || draft->level > height ||
                            draft->index > layout_index(draft->level, blocks - 1)))
            page_release(TAKE(draft->page));
    }
    /* Whole subtrees were dropped unread, so these counts are now only upper bounds. */
    for (unsigned i = 0; i < header->key_count; i++)
        header->keys[i].live = MIN(header->keys[i].live, blocks);
    return 0;
}

int edit_resize(struct edit *edit, uint64_t blocks)
{
    if (blocks > BLOCKS_MAX)
        return -EFBIG;
    return blocks >= edit->header.blocks ? grow(edit, blocks) : shrink(edit, blocks);
}

int edit_block(struct edit *edit, uint64_t index, uint8_t **out)
{
    return page_of(edit, 0, index, out);
}

int edit_replace_block(struct edit *edit, uint64_t index, const uint8_t *plain)
{
    static const uint8_t hole[ENTRY_BYTES];
    uint8_t *slot;
    uint8_t *block;

    TRY(tree_slot(edit, 0, index, &slot));
    TRY(draft_of(edit, 0, index, hole, &block));
    struct draft_page *draft = tree_find_draft(edit, 0, index);

    assert(draft);
    memcpy(draft->replaces, slot, ENTRY_BYTES);
    memcpy(block, plain, BLOCK_BYTES);
    return 0;
}

static int put_entries(struct edit *edit, const struct block_run *blocks)
{
    for (size_t i = 0; i < blocks->count;) {
        const struct run run = run_of(blocks->first + i, blocks->entries[i]);

        TRY(run_is_compressed(run) ? runs_put(edit, run, blocks->entries[i])
                                   : tree_set_leaf(edit, run.first, blocks->entries[i]));
        i += run.blocks;
    }
    return 0;
}

static bool is_vacant(const struct block_run *run, size_t at)
{
    return run_leaves_vacant(run->first + at, run->entries[at]);
}

/* owner holds the stored bytes, or is NULL if the caller does. */
static int put_stored(struct edit *edit, const struct block_run *run, struct page *owner)
{
    TRY(put_entries(edit, run));
    /* Tree pages and vacant places lie between the blocks, so they are stored in several pieces. */
    for (size_t start = 0, end = 1; start < run->count; end++) {
        struct place place = layout_place(0, run->first + start);

        if (is_vacant(run, start)) {
            start = end;
            continue;
        }
        if (end < run->count && !is_vacant(run, end) &&
            layout_place(0, run->first + end).at == place.at + end - start)
            continue;
        if (owner)
            owner->references++;
        TRY(edit_add_piece(edit, place,
                           span_of(run->stored + start * BLOCK_BYTES, (end - start) * BLOCK_BYTES),
                           owner));
        start = end;
    }
    return 0;
}

static int put_plain(struct edit *edit, uint64_t first, size_t count, const uint8_t *plain)
{
    AUTO(page_release) struct page *page = page_new(count * (BLOCK_BYTES + ENTRY_BYTES));
    SCOPED(block_choice_clear) struct block_choice choice = {0};
    struct block_run run = {.first = first, .count = count};

    if (!page)
        return -ENOMEM;
    run.stored = page->data;
    run.entries = (void *)(page->data + count * BLOCK_BYTES);
    for (size_t done = 0, part; done < count; done += part) {
        TRY(edit_cipher(edit, first + done, &choice));
        part = MIN(count - done, choice.end - (first + done));
        TRY((edit_may_compress(edit) ? compression_seal_blocks : block_seal)(
            choice.cipher, first + done, part, plain + done * BLOCK_BYTES,
            run.stored + done * BLOCK_BYTES, run.entries + done));
    }
    return put_stored(edit, &run, page);
}

/* The file may have got rules since they were sealed, and the caller may have cut some off. */
static bool may_take_as_sealed(const struct edit *edit, const struct block_run *blocks)
{
    if (!blocks->may_be_compressed)
        return true;
    const uint64_t last = blocks->first + blocks->count - 1;
    const struct run at_end = run_of(last, blocks->entries[blocks->count - 1]);

    return edit_may_compress(edit) &&
           run_of(blocks->first, blocks->entries[0]).first == blocks->first &&
           at_end.first + at_end.blocks == last + 1;
}

int edit_put_run(struct edit *edit, const struct block_run *run)
{
    const struct header_key *key;

    if (run->count == 0)
        return 0;
    TRY(edit->view ? view_check_seals(edit->view) : 0);
    TRY(edit_prepare_key(edit));
    key = edit_key(edit);
    if (run->stored && !edit->header.has_sealed_ranges && header_same_key(&run->key, key) &&
        run->step == edit->header.epoch - key->epoch && may_take_as_sealed(edit, run))
        return put_stored(edit, run, NULL);
    return put_plain(edit, run->first, run->count, run->plain);
}

int edit_punch(struct edit *edit, uint64_t first, uint64_t count)
{
    static const uint8_t hole[ENTRY_BYTES];

    for (uint64_t index = first; index < first + count; index++)
        TRY(tree_set_leaf(edit, index, hole));
    return 0;
}

static int seal_block(struct edit *edit, struct block_cipher *cipher, struct draft_page *draft)
{
    AUTO(page_release) struct page *stored = page_new(BLOCK_BYTES);
    uint8_t entry[ENTRY_BYTES];
    struct span data;

    if (!stored)
        return -ENOMEM;
    data = span_of(stored->data, BLOCK_BYTES);
    TRY(block_seal(cipher, draft->index, 1, draft->page->data, stored->data, &entry));
    TRY(edit_add_piece(edit, layout_place(0, draft->index), data, TAKE(stored)));
    if (entry_key_of(entry).range) /* as a view would not cache it */
        page_release(TAKE(draft->page));
    else
        edit_publish(edit, 0, draft->index, entry, TAKE(draft->page));
    return tree_set_leaf(edit, draft->index, entry);
}

static int seal_page(struct edit *edit, struct draft_page *draft)
{
    struct span data = span_of(draft->page->data, BLOCK_BYTES);
    uint8_t *slot;

    TRY(tree_slot(edit, draft->level, draft->index, &slot));
    if (bytes_are_zero(data.data, data.size)) {
        memset(slot, 0, ENTRY_BYTES);
        return 0;
    }
    TRY(digest_of(data, slot));
    if (memcmp(slot, draft->replaces, ENTRY_BYTES) == 0)
        memset(draft->replaces, 0, ENTRY_BYTES);
    draft->page->references++;
    edit_publish(edit, draft->level, draft->index, slot, draft->page);
    return edit_add_piece(edit, layout_place(draft->level, draft->index), data, TAKE(draft->page));
}

/* Every draft's parent is a draft already, so none is added here and pointers stay valid. */
int tree_seal(struct edit *edit)
{
    SCOPED(block_choice_clear) struct block_choice choice = {0};

    for (unsigned level = 0; level <= HEIGHT_MAX; level++) {
        for (size_t i = 0; i < edit->draft_count; i++) {
            struct draft_page *draft = &edit->drafts[i];

            if (!draft->page || draft->level != level)
                continue;
            if (level == 0)
                TRY(edit_cipher(edit, draft->index, &choice));
            TRY(level ? seal_page(edit, draft) : seal_block(edit, choice.cipher, draft));
        }
    }
    return 0;
}

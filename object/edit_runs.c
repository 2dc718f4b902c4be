/*
 * Compressed runs within an edit. The rest of an edit changes single blocks, so this looks at the
 * outcome: a run that has lost or changed any block is stored anew, and whole.
 */
#include "object/edit.h"

#include "object/compression.h"

#include <string.h>
#include <sys/param.h>

bool edit_may_compress(const struct edit *edit)
{
    return edit->view && view_may_compress(edit->view) && !edit->header.has_sealed_ranges;
}

int runs_put(struct edit *edit, struct run run, const uint8_t entry[ENTRY_BYTES])
{
    struct vacancy *all = reallocarray(edit->vacancies, edit->vacancy_count + 1, sizeof *all);
    struct vacancy added = {layout_place(0, run.first + run.places),
                            .count = run.blocks - run.places};

    if (!all)
        return -ENOMEM;
    edit->vacancies = all;
    for (uint64_t index = run.first; index < run.first + run.blocks; index++) {
        uint8_t *old;

        TRY(tree_slot(edit, 0, index, &old));
        added.was_filled |= run_leaves_vacant(index, entry) && !entry_is_hole(old) &&
                            !run_leaves_vacant(index, old);
        TRY(tree_set_leaf(edit, index, entry));
    }
    all[edit->vacancy_count++] = added;
    edit->header.has_compressed_runs = edit->has_compressed = true;
    return 0;
}

/* How many blocks from `first` on are in a run that the edit leaves as it is. */
static unsigned count_intact(struct edit *edit, uint64_t first, const uint8_t *entries)
{
    const struct run run = run_of(first, entries);

    for (size_t i = 0; i < run.blocks; i++)
        if (memcmp(entries + i * ENTRY_BYTES, entries, ENTRY_BYTES) != 0 ||
            tree_find_draft(edit, 0, first + i))
            return 0;
    return run.blocks;
}

/* Makes drafts of what is left of the changed runs among these entries. */
static int draft_remains(struct edit *edit, uint64_t first, const uint8_t *entries, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        const uint8_t *entry = entries + i * ENTRY_BYTES;
        uint8_t *block;

        if (!run_is_compressed(run_of(first + i, entry)) || first + i >= edit->header.blocks)
            continue;
        const unsigned intact = i % RUN_BLOCKS ? 0 : count_intact(edit, first + i, entry);

        if (intact)
            i += intact - 1;
        else
            TRY(edit_block(edit, first + i, &block));
    }
    return 0;
}

/* Every entry that has changed is in the top or in a draft. */
static int draft_all_remains(struct edit *edit)
{
    if (layout_height(edit->header.blocks) == 0)
        return draft_remains(edit, 0, (const uint8_t *)edit->header.top, TOP_ENTRIES);
    for (size_t i = 0; i < edit->draft_count; i++) {
        const struct draft_page draft = edit->drafts[i];

        if (draft.page && draft.level == 1)
            TRY(draft_remains(edit, draft.index * PAGE_ENTRIES, draft.page->data, PAGE_ENTRIES));
    }
    return 0;
}

struct compressing {
    struct compressor *compressor;
    struct block_choice choice;
    uint8_t plain[RUN_BLOCKS * BLOCK_BYTES];
    uint8_t stored[RUN_BLOCKS * BLOCK_BYTES];
};

static void compressing_free(struct compressing *work)
{
    compressor_free(work->compressor);
    block_choice_clear(&work->choice);
    free(work);
}
DEFINE_AUTO(struct compressing, compressing_free)

/*
 * Copies the blocks from `first` up to a hole or to one that is not at hand, which is not worth a
 * round trip. Returns how many, or zero if none of them has changed.
 */
static int gather(struct edit *edit, uint64_t first, uint8_t *out)
{
    bool has_changed = false;
    int count = 0;

    for (; count < RUN_BLOCKS && first + count < edit->header.blocks; count++) {
        const struct draft_page *draft = tree_find_draft(edit, 0, first + count);
        struct span block = span_of(draft ? draft->page->data : NULL, BLOCK_BYTES);
        uint8_t *entry;

        has_changed |= draft != NULL;
        TRY(tree_slot(edit, 0, first + count, &entry));
        if (!draft &&
            (entry_is_hole(entry) || view_page(edit->view, 0, first + count, entry, &block) < 0))
            break;
        memcpy(out + (size_t)count * BLOCK_BYTES, block.data, BLOCK_BYTES);
    }
    return has_changed ? count : 0;
}

/* A piece for each place, as a batch needs them. */
static int add_pieces(struct edit *edit, struct run run, const uint8_t *stored)
{
    for (size_t i = 0; i < run.places; i++) {
        struct page *page = page_new(BLOCK_BYTES);

        if (!page)
            return -ENOMEM;
        memcpy(page->data, stored + i * BLOCK_BYTES, BLOCK_BYTES);
        TRY(edit_add_piece(edit, layout_place(0, run.first + i), span_of(page->data, BLOCK_BYTES),
                           page));
    }
    return 0;
}

static int compress_from(struct edit *edit, struct compressing *work, uint64_t first)
{
    const int count = gather(edit, first, work->plain);
    uint8_t entry[ENTRY_BYTES];

    if (count < 2)
        return MIN(count, 0);
    TRY(edit_cipher(edit, first, &work->choice));
    const int places =
        compressor_seal(&work->compressor, work->choice.cipher, first,
                        span_of(work->plain, (size_t)count * BLOCK_BYTES), work->stored, entry);

    if (places <= 0)
        return places;
    const struct run run = {first, count, places};

    for (uint64_t index = first; index < first + run.blocks; index++) {
        uint8_t *block;

        TRY(edit_block(edit, index, &block));
        edit_publish(edit, 0, index, entry, TAKE(tree_find_draft(edit, 0, index)->page));
    }
    TRY(add_pieces(edit, run, work->stored));
    return runs_put(edit, run, entry);
}

static int compress_drafts(struct edit *edit)
{
    AUTO(compressing_free) struct compressing *work = malloc(sizeof *work);
    uint64_t tried = BLOCKS_MAX;

    if (!work)
        return -ENOMEM;
    work->compressor = NULL;
    work->choice = (struct block_choice){0};
    for (size_t i = 0; i < edit->draft_count; i++) {
        const struct draft_page draft = edit->drafts[i];
        const uint64_t first = draft.index - draft.index % RUN_BLOCKS;

        if (!draft.page || draft.level || first == tried)
            continue;
        tried = first;
        TRY(compress_from(edit, work, first));
    }
    return 0;
}

int runs_seal(struct edit *edit)
{
    const struct header *header = &edit->header;

    if (!edit->view || !S_ISREG(edit->meta.stat.st_mode))
        return 0;
    edit->header.has_compressed_runs &= header->blocks != 0;
    if (edit->draft_count || edit->piece_count || edit->space.count ||
        header->blocks < edit->view->version->blocks)
        TRY(draft_all_remains(edit));
    return edit->draft_count && header->blocks > 1 && edit_may_compress(edit)
               ? compress_drafts(edit)
               : 0;
}

static int compare_vacancies(const void *left, const void *right)
{
    const uint64_t a = ((const struct vacancy *)left)->first.at;
    const uint64_t b = ((const struct vacancy *)right)->first.at;

    return (a > b) - (a < b);
}

static bool are_joined(const struct edit *edit, struct vacancy low, struct vacancy high)
{
    for (uint64_t at = low.first.at + low.count; at < high.first.at; at++)
        if (!edit_writes_to(edit, (struct place){at}))
            return false;
    return true;
}

/* A call has few operations, so vacancies with nothing but new pieces between them become one. */
void runs_join_vacancies(struct edit *edit)
{
    struct vacancy *all = edit->vacancies;
    size_t kept = 0;

    if (!edit->vacancy_count)
        return;
    qsort(all, edit->vacancy_count, sizeof *all, compare_vacancies);
    for (size_t i = 0; i < edit->vacancy_count;) {
        struct vacancy joined = all[i];

        for (i++; i < edit->vacancy_count && are_joined(edit, joined, all[i]); i++) {
            joined.count = all[i].first.at + all[i].count - joined.first.at;
            joined.was_filled |= all[i].was_filled;
        }
        if (joined.was_filled)
            all[kept++] = joined;
    }
    edit->vacancy_count = kept;
}

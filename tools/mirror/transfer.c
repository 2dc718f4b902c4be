#include "tools/mirror/transfer.h"

#include "object/view.h"

#include <string.h>
#include <sys/param.h>
#include <utlist.h>

enum {
    PIECES_MAX = 64,      /* in one call */
    CALL_PLACES = 256,    /* after which it takes no more */
    READS_MAX = 32,       /* calls of all threads, beyond which each makes one at a time */
    PAGES_AT_ONCE = 1024, /* of one level */
};

struct piece {
    uint64_t first;
    uint32_t count;
    uint64_t seed; /* for blocks; zero for what has a digest */
    struct span data;
};

struct flight {
    struct nfs_call *call;
    struct piece pieces[PIECES_MAX];
    unsigned count, places;
    struct flight *prev, *next;
};

struct transfer {
    struct work *work;
    const struct origin *origin;
    struct body *old, *body;
    bool may_resume;
    uint8_t *buffer; /* for the blocks under one page, or the spill */
    struct flight *filling;
    struct flight *sent; /* the oldest first */
};

/* A page that differs. */
struct page_name {
    uint64_t index;
    uint8_t digest[DIGEST_BYTES];
};

static void flight_free(struct flight *flight)
{
    nfs_call_free_scoped(&flight->call);
    free(flight);
}
DEFINE_AUTO(struct flight, flight_free)

static struct flight *take_oldest(struct transfer *transfer)
{
    struct flight *oldest = transfer->sent;

    DL_DELETE(transfer->sent, oldest);
    transfer->work->reads--;
    return oldest;
}

static void transfer_clear(struct transfer *transfer)
{
    while (transfer->sent)
        flight_free(take_oldest(transfer));
    flight_free_scoped(&transfer->filling);
    free(transfer->buffer);
}

/* No ciphertext is all zeros, which is what a lost sector or write leaves. */
static int store(const struct transfer *transfer, const struct piece *piece)
{
    if (piece->data.size != (size_t)piece->count * BLOCK_BYTES)
        return VERDICT_DAMAGED;
    for (size_t at = 0; at < piece->data.size; at += BLOCK_BYTES)
        if (bytes_are_zero(piece->data.data + at, BLOCK_BYTES))
            return VERDICT_DAMAGED;
    TRY(places_write(transfer->body->fd, piece->first, piece->data));
    transfer->work->totals->bytes += piece->data.size;
    return piece->seed ? sums_add(&transfer->work->sums, piece->seed, piece->data) : 0;
}

static int land(struct transfer *transfer)
{
    AUTO(flight_free) struct flight *flight = take_oldest(transfer);

    TRY(work_result(nfs_call_wait(flight->call)));
    for (unsigned i = 0; i < flight->count; i++)
        TRY(store(transfer, &flight->pieces[i]));
    return 0;
}

static int send_filled(struct transfer *transfer)
{
    struct flight *flight = TAKE(transfer->filling);

    if (!flight)
        return 0;
    DL_APPEND(transfer->sent, flight);
    transfer->work->reads++;
    nfs_call_send(flight->call);
    while (transfer->sent && transfer->work->reads > READS_MAX)
        TRY(land(transfer));
    return transfer->work->failure;
}

static int drain(struct transfer *transfer)
{
    TRY(send_filled(transfer));
    while (transfer->sent)
        TRY(land(transfer));
    return 0;
}

static int begin_flight(struct transfer *transfer)
{
    AUTO(flight_free) struct flight *flight = calloc(1, sizeof *flight);

    if (!flight ||
        !(flight->call = nfs_call_new(transfer->work->settings->remote.client, NFS_CALL_CHUNKS)))
        return -ENOMEM;
    nfs_putfh(flight->call, &transfer->origin->fh);
    if (transfer->origin->is_directory)
        nfs_lookup(flight->call, DIRECTORY_BODY_NAME);
    transfer->filling = TAKE(flight);
    return 0;
}

static int ask(struct transfer *transfer, struct piece piece)
{
    const struct span start = transfer->origin->start;

    if ((piece.first + piece.count) * BLOCK_BYTES <= start.size) {
        piece.data =
            span_of(start.data + piece.first * BLOCK_BYTES, (size_t)piece.count * BLOCK_BYTES);
        return store(transfer, &piece);
    }
    TRY(transfer->filling ? 0 : begin_flight(transfer));
    struct flight *flight = transfer->filling;
    struct piece *added = &flight->pieces[flight->count++];

    *added = piece;
    flight->places += piece.count;
    nfs_read(flight->call, piece.first * BLOCK_BYTES, piece.count * BLOCK_BYTES, &added->data);
    return flight->count == PIECES_MAX || flight->places >= CALL_PLACES ? send_filled(transfer) : 0;
}

static int add_patch(struct transfer *transfer, struct patch patch)
{
    return transfer->old ? body_add_patch(transfer->body, patch) : 0;
}

static int read_staged(struct transfer *transfer, struct piece piece, struct span *out)
{
    *out = span_of(transfer->buffer, (size_t)piece.count * BLOCK_BYTES);
    return places_read(transfer->body->fd, piece.first, piece.count, transfer->buffer);
}

static int check_staged(struct transfer *transfer, struct piece piece, const uint8_t *digest)
{
    struct span bytes;

    return read_staged(transfer, piece, &bytes) ?: places_check(bytes, digest);
}

static int want_digested(struct transfer *transfer, struct piece piece, const uint8_t *digest)
{
    TRY(add_patch(transfer, (struct patch){piece.first, .count = piece.count}));
    return transfer->may_resume && check_staged(transfer, piece, digest) == 0
               ? 0
               : ask(transfer, piece);
}

static int want_blocks(struct transfer *transfer, uint64_t first, struct span entries)
{
    struct piece piece = {layout_place(0, first).at, .count = entries.size / ENTRY_BYTES};
    struct span bytes;

    if (!piece.count)
        return 0;
    piece.seed = sums_seed(piece.first, entries) | 1;
    TRY(add_patch(transfer, (struct patch){piece.first, .count = piece.count}));
    if (transfer->may_resume && read_staged(transfer, piece, &bytes) == 0 &&
        sums_have(&transfer->work->sums, piece.seed, bytes))
        return 0;
    return ask(transfer, piece);
}

/* Returns 1 if it is to be fetched. What cannot be read of the old body is fetched again. */
static int compare(struct transfer *transfer, unsigned level, uint64_t index, const uint8_t *entry)
{
    const unsigned shift = PAGE_ENTRY_BITS * level;
    const uint8_t *old;

    if (transfer->old && body_entry(transfer->old, level, index, &old) == 0 &&
        memcmp(old, entry, ENTRY_BYTES) == 0)
        return 0;
    if (!entry_is_hole(entry) && (level || !run_leaves_vacant(index, entry)))
        return 1;
    const uint64_t first = layout_place(0, index << shift).at;
    const uint64_t end = layout_end(MIN((index + 1) << shift, transfer->body->header.blocks)).at;

    return add_patch(transfer, (struct patch){first, end - first, true});
}

static int compare_blocks(struct transfer *transfer, uint64_t first, size_t count,
                          const uint8_t *entries)
{
    size_t from = 0;

    for (size_t at = 0; at <= count; at++) {
        const int differs =
            at < count ? compare(transfer, 0, first + at, entries + at * ENTRY_BYTES) : 0;

        TRY(differs);
        /* The first page lies among its blocks. */
        if (differs && first + at != TOP_ENTRIES)
            continue;
        TRY(want_blocks(transfer, first + from,
                        span_of(entries + from * ENTRY_BYTES, (at - from) * ENTRY_BYTES)));
        from = at + !differs;
    }
    return 0;
}

/* Pages of one level that are to be fetched together. */
struct pages {
    unsigned level;
    size_t count;
    struct page_name names[PAGES_AT_ONCE];
};

static int descend(struct transfer *transfer, struct pages *pages);

/* The entries of `below`'s level from `first` on, as far as their page or the top goes. */
static int compare_entries(struct transfer *transfer, struct pages *below, uint64_t first,
                           const uint8_t *entries)
{
    const size_t count = MIN(
        PAGE_ENTRIES, layout_index(below->level, transfer->body->header.blocks - 1) + 1 - first);

    if (below->level == 0)
        return compare_blocks(transfer, first, count, entries);
    for (size_t i = 0; i < count; i++) {
        const int differs = compare(transfer, below->level, first + i, entries + i * ENTRY_BYTES);

        TRY(differs);
        if (!differs)
            continue;
        below->names[below->count].index = first + i;
        memcpy(below->names[below->count++].digest, entries + i * ENTRY_BYTES, DIGEST_BYTES);
        TRY(below->count == PAGES_AT_ONCE ? descend(transfer, below) : 0);
    }
    return 0;
}

static struct pages *pages_new(unsigned level)
{
    struct pages *pages = malloc(sizeof *pages);

    if (pages) {
        pages->level = level;
        pages->count = 0;
    }
    return pages;
}

static struct piece piece_of_page(const struct pages *pages, size_t at)
{
    return (struct piece){layout_place(pages->level, pages->names[at].index).at, .count = 1};
}

/* Fetches the pages and all that differs under them, and empties the list. */
static int descend(struct transfer *transfer, struct pages *pages)
{
    if (!pages->count)
        return 0;
    AUTO_FREE struct pages *below = pages_new(pages->level - 1);
    uint8_t page[BLOCK_BYTES];

    if (!below)
        return -ENOMEM;
    for (size_t i = 0; i < pages->count; i++)
        TRY(want_digested(transfer, piece_of_page(pages, i), pages->names[i].digest));
    TRY(drain(transfer));
    for (size_t i = 0; i < pages->count; i++) {
        TRY(check_staged(transfer, piece_of_page(pages, i), pages->names[i].digest));
        memcpy(page, transfer->buffer, sizeof page);
        TRY(compare_entries(transfer, below, pages->names[i].index * PAGE_ENTRIES, page));
    }
    pages->count = 0;
    return descend(transfer, below);
}

int transfer_body(struct work *work, const struct origin *origin, struct body *old,
                  struct body *body)
{
    const struct header *header = &body->header;
    const struct piece spill = {layout_end(header->blocks).at,
                                .count = layout_blocks_for(header->spill_bytes)};
    const size_t room = MAX(MIN(header->blocks, PAGE_ENTRIES), spill.count) + 1;
    SCOPED(transfer_clear)
    struct transfer transfer = {work,
                                origin,
                                old,
                                body,
                                lseek(body->fd, 0, SEEK_END) > 0,
                                .buffer = malloc(room * BLOCK_BYTES)};
    AUTO_FREE struct pages *top = pages_new(layout_height(header->blocks));

    if (!transfer.buffer || !top)
        return -ENOMEM;
    TRY(spill.count ? want_digested(&transfer, spill, header->spill_digest) : 0);
    TRY(header->blocks ? compare_entries(&transfer, top, 0, (const uint8_t *)header->top) : 0);
    TRY(descend(&transfer, top));
    TRY(drain(&transfer));
    body_sort_patches(body);
    return spill.count ? check_staged(&transfer, spill, header->spill_digest) : 0;
}

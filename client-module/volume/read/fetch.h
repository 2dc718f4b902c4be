/*
 * Reading from the server. One COMPOUND brings an object's header together with pages and blocks
 * from the same moment, so a contradiction inside a reply is always damage, and never a race.
 */
#pragma once

#include "client-module/source/server.h"
#include "client-module/volume/objects.h"

/* Moves the view to a version confirmed at since_ns or later, with all that is wanted at hand. */
MUST_CHECK int fetch_current(struct view *view, int64_t since_ns, const struct want *wants,
                             size_t count);
/* The same for a prefetcher. VERDICT_NOT_AT_HAND rather than wait for a batch or a recall. */
MUST_CHECK int fetch_current_ahead(struct view *view, int64_t since_ns, const struct want *wants,
                                   size_t count);
/* Brings what is wanted for the view's own version. VERDICT_OVERTAKEN if the server has moved on
 * from it. */
MUST_CHECK int fetch_missing(struct view *view, const struct want *wants, size_t count);

/* Counts the rounds of a loop that a busy or dishonest server could prolong: -EIO in the end. */
MUST_CHECK int fetch_round(struct object *object, unsigned *rounds);

/* The steps of one fetch, for callers that add operations of their own or stream blocks. */

enum {
    FETCH_ITEMS_MAX = 88
};

struct fetch_item {
    enum {
        ITEM_PAGE,
        ITEM_BLOCKS,
        ITEM_RUN, /* the places of the compressed run that has this block */
        ITEM_STREAM,
        ITEM_SPILL
    } kind;
    unsigned level;
    uint64_t index;
    uint64_t count;
};

struct fetch {
    struct view *view;
    bool whole; /* ask even for what is at hand, because the version is likely to have changed */
    bool trusts_entries; /* to tell which places are vacant; by default unless `whole` */
    enum lease_wish wish;
    struct lease_request lease;
    struct fetch_item items[FETCH_ITEMS_MAX];
    struct source_range ranges[FETCH_ITEMS_MAX];
    unsigned item_count;
    unsigned range_count;
    struct server_source server;
    struct span header;
    struct asked asked;
    int save_result; /* of putting it into the disk cache */
};

void fetch_init(struct fetch *fetch, struct view *view, bool whole);
void fetch_close(struct fetch *fetch);
/* Plans to read whatever this needs and the disk cache lacks, as far as one call has room. */
void fetch_want(struct fetch *fetch, struct want want);
/* Waits until the server has the object's draft, and makes fetch->server.call. The caller may then
 * add to it. */
MUST_CHECK int fetch_build(struct fetch *fetch);
/* How many places it asks for, once it is built. */
uint64_t fetch_places(const struct fetch *fetch);
/* Runs the call, and moves the view to the header that came back. */
MUST_CHECK int fetch_run(struct fetch *fetch);
/* Verifies the pages and blocks that came with it, and puts them in the view. */
MUST_CHECK int fetch_absorb(struct fetch *fetch);
/* Builds, runs and absorbs. */
MUST_CHECK int fetch_all(struct fetch *fetch);
/* That, unless the view's version is confirmed and nothing is lacking. */
MUST_CHECK int fetch_unless_at_hand(struct fetch *fetch);
/* These are view_decrypt and view_accept_block. VERDICT_NOT_AT_HAND for what was not asked for. */
MUST_CHECK int fetch_decrypt(struct fetch *fetch, uint64_t index, const uint8_t entry[ENTRY_BYTES],
                             uint8_t *plain);
MUST_CHECK int fetch_accept(struct fetch *fetch, uint64_t index, const uint8_t entry[ENTRY_BYTES]);

/* Reading, with worker threads fetching and deciphering ahead of a sequential reader. */
#pragma once

#include "client-module/fuse/state.h"

struct read_request {
    fuse_req_t request;
    struct handle *handle;
    uint64_t offset;
    size_t size;
    bool asks_server; /* always */
    bool fills_page_cache;
};

MUST_CHECK int readahead_new(struct mount *mount);
void readahead_stop(struct mount *mount);
/* After every handle has been closed. */
void readahead_free(struct mount *mount);
/* Waits for the reads in progress, and until their threads have wiped their stacks. */
void readahead_wipe(struct mount *mount);

/* Replies to the request if it succeeds. */
MUST_CHECK int readahead_read(const struct read_request *read);

/*
 * Replies with the part of a denied range that comes before the first denied block. Only for direct
 * I/O: the page cache takes a short reply for the end of the file, and retries page by page itself.
 */
MUST_CHECK int readahead_read_permitted(struct read_request read);

/* Needs the file's lock held. */
void readahead_drop(struct handle *handle);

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

/* Replies to the request if it succeeds. */
MUST_CHECK int readahead_read(const struct read_request *read);

/*
 * Replies with the part of a denied range that comes before the first denied block. Only for direct
 * I/O: the page cache takes a short reply for the end of the file, and retries page by page itself.
 */
MUST_CHECK int readahead_read_permitted(struct read_request read);

/* Needs the file's lock held. */
void readahead_drop(struct handle *handle);
/* The thread that drops what was read ahead for a handle that has stopped reading. */
void *readahead_run(void *argument);

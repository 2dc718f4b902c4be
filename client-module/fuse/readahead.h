/* Reading, with worker threads fetching and deciphering ahead of a sequential reader. */
#pragma once

#include "client-module/fuse/state.h"

/* Replies to the request if it succeeds. With uncached, the server is always asked. */
MUST_CHECK int readahead_read(fuse_req_t request, struct handle *handle, uint64_t offset,
                              size_t size, bool uncached);

/*
 * Replies with the part of a denied range that comes before the first denied block. Only for direct
 * I/O: the page cache takes a short reply for the end of the file, and retries page by page itself.
 */
MUST_CHECK int readahead_read_permitted(fuse_req_t request, struct handle *handle, uint64_t offset,
                                        size_t size);

/* These two need the file's lock held. */
void readahead_drop(struct handle *handle);
/* Drops what a handle has read ahead, if it has stopped reading. */
void readahead_expire(struct handle *handle);

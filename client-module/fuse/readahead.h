/* Reading, with worker threads fetching and deciphering ahead of a sequential reader. */
#pragma once

#include "client-module/fuse/state.h"

/* Replies to the request if it succeeds. With uncached, the server is always asked. */
MUST_CHECK int readahead_read(fuse_req_t request, struct handle *handle, uint64_t offset,
                              size_t size, bool uncached);

/* These two need the file's lock held. */
void readahead_drop(struct handle *handle);
/* Drops what a handle has read ahead, if it has stopped reading. */
void readahead_expire(struct handle *handle);

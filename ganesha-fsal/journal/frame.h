/* The log file: a head, and one frame of records for each sync (docs/reference/crashes.md). */
#pragma once

#include "common/buffer.h"

#include <sys/uio.h>

enum {
    LOG_VERSION = 2, /* every record of version 1 is one of this version too */
    LOG_BYTES = 32 * 1024 * 1024,
    LOG_PAGE_BYTES =
        4096, /* the head and each frame begin a page, so no write tears an older one */
    LOG_HEAD_BYTES_MAX = 512, /* one sector, which a disk writes whole or not at all */
    LOG_HANDLE_BYTES_MAX = 128,
    LOG_RECORD_BYTES_MAX = 8 * 1024 * 1024,
    FRAME_PREFIX_BYTES = 28,
};

struct log_head {
    uint64_t salt; /* random and new at each checkpoint, so that no older bytes pass for a frame */
    struct span root; /* the handle of the export's root, which tells a copy from the original */
};

void log_head_encode(struct writer *out, const struct log_head *head);
/* From the whole file. -EPROTONOSUPPORT for a later version; -EBADMSG for damage. */
MUST_CHECK int log_head_decode(struct span file, struct log_head *out);

/* The room that a frame takes in the file. */
size_t frame_room(size_t payload_bytes);
/* The prefix of the frame at this offset whose payload is these pieces. */
MUST_CHECK int frame_seal(uint64_t salt, uint64_t offset, const struct iovec *pieces, size_t count,
                          uint8_t out[FRAME_PREFIX_BYTES]);

struct log_scan {
    struct span file;
    uint64_t salt;
    size_t offset; /* of the next frame, or of the damage */
    struct reader frame;
};

struct log_scan log_scan_of(struct span file, const struct log_head *head);
/* 1 with the next record, 0 at the end or a torn tail, or -EBADMSG for damage before the tail. */
MUST_CHECK int log_scan_next(struct log_scan *scan, struct span *record);

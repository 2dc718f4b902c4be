/* One volume's saved count, in a file beside the log (docs/reference/quotas.md#the-saved-counts).
 */
#pragma once

#include "format/charge.h"
#include "ganesha-fsal/journal/frame.h"

#define USAGE_NAME "usage"

enum {
    USAGE_ROW_BYTES = 512 /* one sector, which a disk writes whole or not at all */
};

/* A volume's directory. A copy of it has another, even if it gets the same inode number. */
struct usage_home {
    uint64_t inode;
    size_t handle_size;
    uint8_t handle[LOG_HANDLE_BYTES_MAX];
};

struct usage_row {
    uint8_t volume_id[VOLUME_ID_BYTES];
    struct usage_home home;
    uint64_t salt; /* if the log still has this one, its records are in `used` already */
    struct charge used;
};

void usage_row_encode(const struct usage_row *row, uint8_t out[USAGE_ROW_BYTES]);
/* -EBADMSG for a row that is free or damaged. */
MUST_CHECK int usage_row_decode(const uint8_t bytes[USAGE_ROW_BYTES], struct usage_row *out);

/* The words of `rtnfs acl`: ranges, times and entries. A mistake is FAULT_USAGE. */
#pragma once

#include "common/fault.h"
#include "common/json.h"

#include <stdint.h>

/* Inclusive. */
struct block_range {
    uint64_t first;
    uint64_t last;
};

MUST_CHECK int words_blocks(const char *text, struct block_range *out, struct fault *fault);
MUST_CHECK int words_bytes(const char *text, struct block_range *out, struct fault *fault);

/* Gives seconds since 1970, later than now. */
MUST_CHECK int words_time(const char *text, int64_t now, int64_t *out, struct fault *fault);

/* Appends WHO:RIGHT to the list. WHO alone is refused unless there is a default right. */
MUST_CHECK int words_entry(const char *text, const char *default_right, json_t *list,
                           struct fault *fault);

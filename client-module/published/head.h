/* A head as people pass it on: one word, with a checksum. */
#pragma once

#include "client-module/published/published.h"

enum {
    HEAD_TEXT_BYTES = sizeof "head-" + (size_t)2 * 26
};

struct volume_head {
    uint8_t volume[4]; /* the start of its id */
    struct ledger_head head;
};

struct volume_head head_of(const uint8_t volume_id[VOLUME_ID_BYTES], struct ledger_head head);
MUST_CHECK int head_format(const struct volume_head *head, char out[HEAD_TEXT_BYTES]);
/* FAULT_USAGE for one that is mistyped. It ignores case, and white space around it. */
MUST_CHECK int head_parse(const char *text, struct volume_head *out, struct fault *fault);
/* FAULT_INTEGRITY unless the index is of that volume, and has come from the head. */
MUST_CHECK int head_check(const struct volume_head *head, const uint8_t volume_id[VOLUME_ID_BYTES],
                          const struct published_index *index, struct fault *fault);

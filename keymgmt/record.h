/* The volume record, as far as it can be checked with no secret. FSAL_RTP links only this. */
#pragma once

#include "common/buffer.h"
#include "format/sizes.h"

enum {
    RECORD_BYTES_MAX = 720000
};

struct record_summary {
    uint8_t volume_id[VOLUME_ID_BYTES];
    uint8_t root_id[OBJECT_ID_BYTES];
    uint64_t serial; /* the first is 1 */
    uint8_t suite;
    uint32_t epoch;
    uint32_t min_epoch;
};

/*
 * Checks the chain of admin keys and the signature.
 * -EPROTONOSUPPORT for a later version or feature; -EBADMSG for anything else that is wrong.
 */
MUST_CHECK int record_verify(struct span stored, struct record_summary *out);

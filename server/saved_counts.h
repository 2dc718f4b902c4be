/* The counts that a stopped FSAL_RTP has left, with the changes in its log if it crashed. */
#pragma once

#include "ganesha-fsal/usage/row.h"

/* Starts zeroed. */
struct saved_counts {
    struct usage_row *rows; /* sorted by volume id */
    size_t count;
};

/* Gives none if they cannot be trusted. */
void saved_counts_read(struct saved_counts *out);
void saved_counts_clear(struct saved_counts *saved);
/* False unless there is one for the volume in this very directory. */
bool saved_counts_find(const struct saved_counts *saved, const uint8_t *volume_id, int volume,
                       struct charge *out);
/* Has every volume counted afresh, when that is next needed. */
MUST_CHECK int saved_counts_discard(void);

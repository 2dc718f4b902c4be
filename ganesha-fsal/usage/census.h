/* Adds up what a walk through one volume finds, for FSAL_RTP and for a server that is stopped. */
#pragma once

#include "format/charge.h"

/* Starts zeroed. */
struct census {
    struct charge sum;
    struct linked_file *linked; /* those with several names that have been met */
};

/* The volume's own too. */
void census_add_directory(struct census *census);
/* For each name of a regular file, apart from the record. bytes is from charge_of_stored. */
MUST_CHECK int census_add_file(struct census *census, uint64_t inode, uint64_t links,
                               int64_t bytes);
void census_clear(struct census *census);

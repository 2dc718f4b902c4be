/*
 * Finishes the transactions in the log, before the export serves anybody
 * (docs/reference/crashes.md).
 */
#pragma once

#include "common/fault.h"
#include "ganesha-fsal/below.h"
#include "ganesha-fsal/journal/disk.h"
#include "ganesha-fsal/journal/numbers.h"
#include "ganesha-fsal/usage/accounts.h"

struct recovery {
    struct handle *root;
    struct disk *disk;
    struct numbers *numbers;
    struct accounts *accounts;
    uint64_t *salt;     /* gets the log's */
    const char *folder; /* the log's, for messages */
    struct span file;   /* all of the log */
};

/*
 * Returns the number of records, and syncs nothing. A damaged log changes nothing. The fault is set
 * only with -ECANCELED.
 */
MUST_CHECK int recover(const struct recovery *recovery, struct fault *fault);

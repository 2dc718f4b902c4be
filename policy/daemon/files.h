/*
 * The files that have rules. Each has a row, and a mark that the guard can see with no service.
 *
 * A row is durable before its mark, and a mark before its rules; they go in the opposite order. So
 * no crash leaves rules unmarked, and a mark without a row shows that the database has lost rules.
 */
#pragma once

#include "policy/daemon/service.h"

struct file {
    struct file_identity identity;
    struct file_key key;
    int64_t id; /* zero if it has no row */
};

/* The blocks that a request is about. */
struct extent {
    bool whole; /* no range was given: the file, however long it becomes */
    int64_t first;
    int64_t end;
    int64_t length; /* of the file in blocks, by the client's word */
};

/* Fills in the rest from the identity. */
MUST_CHECK int file_find(struct database *database, struct file *file);
MUST_CHECK int file_of_call(const struct call *call, struct file *file, struct extent *extent);

/* These commit by themselves. */

/* Makes the row and the mark. The file's ranges are still to come. */
MUST_CHECK int file_enrol(struct database *database, struct file *file);
/* Removes the mark and the row, if the file has no ranges. */
MUST_CHECK int file_retire(struct database *database, const struct file *file);
/* That for all files of a volume. */
MUST_CHECK int files_retire_unruled(struct database *database, const uint8_t *volume_id);
/* Makes marks and rows agree, after a crash or a restore. */
MUST_CHECK int files_reconcile(struct database *database);

/* Within a transaction: takes all of a file's ranges away. */
MUST_CHECK int file_drop_ranges(struct database *database, const struct file *file);

/*
 * A file that is replaced whole: a volume's record, or one of its published ledger. It is made
 * durable in the temp directory, and then renamed. It is the server's own, so that nobody's quota
 * can keep a person from being removed.
 */
#pragma once

#include "ganesha-fsal/below.h"

/* Starts zeroed. */
struct whole_file {
    char name[24]; /* in the temp directory */
    struct handle *handle;
};

/* `mark` is as in reserved.h. It may borrow the disk's spare space, if so told. */
MUST_CHECK int whole_file_write(struct whole_file *file, struct handle *directory, const char *mark,
                                struct span bytes, bool may_borrow);
/* Durable on return. Needs the backup gate, and the directory's lock alone. */
MUST_CHECK int whole_file_install(struct whole_file *file, struct handle *directory,
                                  const char *name);
void whole_file_clear(struct whole_file *file);

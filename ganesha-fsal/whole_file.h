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

/*
 * Gives the file, which is called `name`, another name. A rename over one name makes libcephfs take
 * the others for absent, so there a record or an index is copied. Needs the backup gate.
 */
MUST_CHECK int whole_file_link(struct handle *file, const char *name, struct handle *directory,
                               const char *new_name);
/*
 * Comes before a rename over `old`, which may be NULL. On CephFS it removes a segment's name, so
 * that snapshots keep theirs. So the segment must be damaged, or sure to be put back after a crash.
 */
MUST_CHECK int whole_file_make_way(struct handle *directory, const char *name, struct handle *old);

/* 1 if it has just these bytes. */
MUST_CHECK int whole_file_holds(struct handle *file, struct span bytes);
/* 1 if they are one file, or on CephFS have the same bytes. Either may be NULL. */
MUST_CHECK int whole_file_same(struct handle *one, struct handle *other);

/*
 * The files with reserved names: a directory's body, a volume's record, and its published ledger.
 *
 * A handle does not tell a file's name or directory. So each of these files is marked with an xattr
 * whose key is the reserved name and whose value is the directory's handle.
 */
#pragma once

#include "ganesha-fsal/below.h"
#include "ganesha-fsal/manage/message.h"

/* Where a directory's body waits, in the parent, until the directory has gone. */
#define PARKED_BODY_NAME "rtnfs.parked"

bool reserved_is_name(const char *name);
/* The reserved names that clients never see. */
bool reserved_is_hidden(const char *name);

/* The key that marks a file of this name in a volume, or NULL. */
const char *reserved_mark_for(const char *name);
/* Marks the file, unless its mark is right already. A copy of an export has new handles. */
MUST_CHECK int reserved_mark(struct handle *directory, const char *name, struct handle *file);
/* Zero if the file has this reserved name, and -ENODATA if not. */
MUST_CHECK int reserved_check(struct handle *file, const char *name);

/* The directory that its mark names, or NULL if it has none. */
MUST_CHECK int reserved_marked_directory(struct handle *file, const char *name,
                                         struct handle **out);

/* -EINVAL unless a client has found it as a volume's root. */
MUST_CHECK int reserved_check_volume(struct handle *directory);

/* The object's body, which for a file is itself. -ENODATA if it has none. Hold no lock. */
MUST_CHECK int reserved_body_of(struct handle *object, struct handle **out);
/* The directory whose body this is, or NULL for a file. Hold no lock. */
MUST_CHECK int reserved_directory_of(struct handle *body, struct handle **out);

/*
 * Where a file lies, which its handle does not tell. In a volume of several people it has an xattr
 * with its latest few names, from when it is made or when anyone but its owner first looks it up.
 * Those are hints, and are checked at each use.
 */
#pragma once

#include "ganesha-fsal/below.h"

enum {
    PLACES_MAX = 4
};

struct file_place {
    struct wire_handle directory;
    char name[256];
};

struct places {
    unsigned count;
    struct file_place items[PLACES_MAX]; /* the latest first */
};

MUST_CHECK int places_read(struct handle *file, struct places *out);
MUST_CHECK int place_of(struct handle *directory, const char *name, struct file_place *out);
bool places_include(const struct places *places, const struct file_place *place);
/* Leaves *directory NULL if that has gone, or if the file is given and no longer has that name. */
MUST_CHECK int place_find(const struct file_place *place, const struct handle *file,
                          struct handle **directory);
/*
 * Neither is durable. The first is for a new file. The second drops what no longer holds, and if
 * all do, the latest gives way, but only to one that is needed.
 */
MUST_CHECK int places_begin(struct handle *file, const struct file_place *place);
MUST_CHECK int places_add(struct handle *file, const struct file_place *place, bool is_needed);

/*
 * Where a file lies, which its handle does not tell. Once someone who does not own it has looked it
 * up, it has an xattr with its latest few names. Those are hints, and are checked at each use.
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
/* Also drops those that no longer hold. It is not durable. */
MUST_CHECK int places_add(struct handle *file, const struct file_place *place);

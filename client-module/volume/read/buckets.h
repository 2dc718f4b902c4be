/* Fetching the buckets of a directory. */
#pragma once

#include "client-module/volume/read/fetch.h"
#include "object/directory.h"

enum {
    SMALL_DIRECTORY_BLOCKS = 64 /* read whole, in the call that confirms the header */
};

/* dir_name_make, after fetching the directory's header if the view has none. */
MUST_CHECK int directory_name(struct view *view, const char *text, struct dir_name *out);
/* Plans to read the position's bucket, or if that is unknown, those that are likely to be it. */
void directory_want(struct fetch *fetch, uint64_t position);
/* Moves the view to a version confirmed at since_ns or later, with the name's bucket at hand. */
MUST_CHECK int directory_fetch(struct view *view, int64_t since_ns, const struct dir_name *name);

/* Files with several names, from when the first is met until the last. Not thread-safe. */
#pragma once

#include "common/cleanup.h"

#include <sys/stat.h>

struct link_tally;

/* Counts one name of the file. Returns 1 if it is the first, and otherwise zero. */
MUST_CHECK int links_count(struct link_tally **table, const struct stat *file, const char *path);
/* Forgets a file whose names do not add up, and gives one for the caller to free. NULL if none. */
char *links_take_unmatched(struct link_tally **table);

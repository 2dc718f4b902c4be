/* Comparing and copying the bytes of open files. Neither reads a hole. */
#pragma once

#include "common/cleanup.h"

#include <stdbool.h>
#include <sys/types.h>

/* False too if either cannot be read. */
bool contents_are_equal(int a, int b);

/* `to` is empty. A failure of `proceed`, which is told of each piece, ends the copy. */
MUST_CHECK int contents_copy(int from, int to, off_t size,
                             int (*proceed)(void *context, size_t bytes), void *context);

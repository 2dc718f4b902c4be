/* Paths and ranges as lines of text, on which no name can pass for another line. */
#pragma once

#include "tools/verify/stretches.h"

#include <stdio.h>

/* The whole of text_escape's result. The caller frees it. NULL if out of memory. */
char *wording_escape(const char *path);
/* Does not end the line. */
void wording_print(FILE *to, const char *word, const char *separator, const char *path);
/* "WORD: PATH: bytes FIRST-LAST", on a line for each. */
void wording_print_ranges(FILE *to, const char *word, const char *path,
                          const struct stretches *ranges);

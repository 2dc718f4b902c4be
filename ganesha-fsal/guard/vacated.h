/*
 * The names from which a file with rules was renamed in the last VACATED_SECONDS, and which nothing
 * has taken since. Thread-safe, and only in memory. The caller has the directory locked.
 */
#pragma once

#include "ganesha-fsal/below.h"

struct vacated {
    struct wire_handle file;
    char principal[256]; /* who renamed it */
};

void vacated_add(const struct handle *directory, const char *name, const struct vacated *vacated);
bool vacated_find(const struct handle *directory, const char *name, struct vacated *out);
bool vacated_has_any(const struct handle *directory);
void vacated_remove(const struct handle *directory, const char *name);

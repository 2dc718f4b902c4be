/*
 * The names from which this mount has lately renamed a file with rules, and which it has not filled
 * since. Thread-safe, and never blocks.
 */
#pragma once

#include "client-module/volume/objects.h"

/* If memory runs out, only the server remembers. */
void vacated_add(struct object *directory, const char *name, struct object *file);
/* A reference to the file that had the name, or NULL. */
struct object *vacated_find(struct object *directory, const char *name);
void vacated_remove(struct object *directory, const char *name);
void vacated_clear(struct volume *volume);

/*
 * Fetching ahead of a program that works its way through a tree, so that it seldom waits for a
 * lookup or a listing. It only does in the background what the program is about to ask for, and
 * only for a server that is far away. Thread-safe, and never blocks but in prefetch_rest and
 * prefetch_free.
 */
#pragma once

#include "common/cleanup.h"

#include <stdint.h>

struct object;
struct view;
struct prefetch;

MUST_CHECK int prefetch_new(struct prefetch **out);
/* Waits for the fetches that are under way. No more start until a program goes on. */
void prefetch_rest(struct prefetch *prefetch);
void prefetch_free(struct prefetch *prefetch);

/* A program has begun to list the directory, and then has the view to list it from. */
void prefetch_entered(struct object *directory);
void prefetch_listed(struct view *view);
/* A program is looking up or removing the entry at this position. */
void prefetch_touched(struct object *directory, uint64_t position);
/* A program has opened the file to read it. */
void prefetch_opened(struct object *file);
/* A program is adding to the directory, and will need the path to it again. */
void prefetch_added(struct object *directory);

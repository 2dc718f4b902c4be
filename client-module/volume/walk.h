/*
 * Fetching ahead of a program that works its way through a tree, so that it seldom waits for a
 * lookup or a listing. It only does in the background what the program is about to ask for, and
 * only for a server that is far away. Thread-safe, and never blocks but in walk_rest and walk_free.
 */
#pragma once

#include "common/cleanup.h"

#include <stdint.h>

struct object;
struct walk;

MUST_CHECK int walk_new(struct walk **out);
/* Waits for the fetches that are under way, and lets go of every object. */
void walk_rest(struct walk *walk);
void walk_free(struct walk *walk);

/* A program has begun to list the directory. */
void walk_listed(struct object *directory);
/* A program has looked up or removed the entry at this position. */
void walk_touched(struct object *directory, uint64_t position);
/* A program has changed the directory's entries, and will need the path to it again. */
void walk_changed(struct object *directory);

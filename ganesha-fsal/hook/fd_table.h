/*
 * An item for every descriptor that a process can have, whatever its limit. Memory is taken a
 * chunk at a time, zeroed, and never given back, so an item never moves. Thread-safe.
 */
#pragma once

#include <limits.h>
#include <stddef.h>

enum {
    FD_TABLE_CHUNK_ITEMS = 4096
};

/* Static, and starts zeroed, so that what is not used takes no memory. */
struct fd_table {
    char *_Atomic chunks[INT_MAX / FD_TABLE_CHUNK_ITEMS + 1];
};

/* NULL if no descriptor near this one has had an item. Takes no lock. */
void *fd_table_find(struct fd_table *table, int fd, size_t item_size);
/* Like all of Ganesha, it aborts when memory runs out. */
void *fd_table_get(struct fd_table *table, int fd, size_t item_size);

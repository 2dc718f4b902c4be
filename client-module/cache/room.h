/*
 * The cache's folder, which all of a user's mounts share, and how much it may hold. Any part of it
 * may be deleted at any moment. Thread-safe, and blocks on the disk.
 */
#pragma once

#include "common/cleanup.h"

#include <limits.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

/* The endings of its subfolders. Only the first kind is evicted from. */
#define ROOM_RECENT ".recent"
#define ROOM_PINNED ".pinned"

struct cache_room {
    char folder[PATH_MAX]; /* for people */
    int anchor;            /* a directory further up, since a mount may come to cover the path */
    char way[PATH_MAX];    /* from there */
    uint64_t limit_bytes;
    _Atomic int64_t full_until_ns;
    _Atomic int64_t gives_way_from_ns;
};

MUST_CHECK int room_open(struct cache_room *room, uint64_t limit_bytes);
void room_close(struct cache_room *room);

/* openat for a name below the folder. With O_CREAT it makes the folders on the way. */
MUST_CHECK int room_open_at(const struct cache_room *room, const char *name, int flags);
/* These give zero or a negative errno too. */
int room_rename(const struct cache_room *room, const char *from, const char *to);
int room_remove(const struct cache_room *room, const char *name);

/* Counts bytes that are about to be written, and evicts for them. -ENOSPC if that is not enough. */
MUST_CHECK int room_take(struct cache_room *room, uint64_t bytes);
/* Corrects the count. */
void room_adjust(const struct cache_room *room, int64_t bytes);
/* Evicts if other programs have left the disk less than a tenth. */
void room_give_way(struct cache_room *room);
uint64_t room_used(const struct cache_room *room);
/* How much more could be pinned. */
MUST_CHECK int room_for_pins(struct cache_room *room, uint64_t *out);

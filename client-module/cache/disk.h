/*
 * One user's copies of one volume's stored bytes on this machine (docs/reference/cache.md). Nothing
 * that it gives is authentic, or even recent, until the core has accepted it. Thread-safe, and
 * blocks on the disk.
 */
#pragma once

#include "client-module/cache/room.h"
#include "object/edit.h"

struct disk_cache;

MUST_CHECK int disk_cache_open(const uint8_t volume_id[VOLUME_ID_BYTES], const char *principal,
                               uint64_t limit_bytes, struct disk_cache **out);
/* First writes what it has been offered. */
void disk_cache_free(struct disk_cache *cache);
struct cache_room *disk_cache_room(struct disk_cache *cache);

/* What it lacks reads as zeros. False if it surely lacks all. */
bool disk_cache_read(struct disk_cache *cache, const uint8_t id[OBJECT_ID_BYTES],
                     struct place first, size_t count, uint8_t *out);
/* Copies the pieces, to write them in the background. Drops them rather than wait. */
void disk_cache_offer(struct disk_cache *cache, const uint8_t id[OBJECT_ID_BYTES],
                      const struct piece *pieces, size_t count);
/* What lies between the body's new end and its old one, give or take a file. */
void disk_cache_cut(struct disk_cache *cache, const uint8_t id[OBJECT_ID_BYTES], uint64_t places,
                    uint64_t old_places);
/* All of an object whose body has so many places. */
void disk_cache_drop(struct disk_cache *cache, const uint8_t id[OBJECT_ID_BYTES], uint64_t places);

/* The rest is for what is pinned, and so never evicted. */

MUST_CHECK int disk_cache_put(struct disk_cache *cache, const uint8_t id[OBJECT_ID_BYTES],
                              const struct piece *pieces, size_t count);
/* Pins whatever it has of these places. */
void disk_cache_pin(struct disk_cache *cache, const uint8_t id[OBJECT_ID_BYTES], struct place first,
                    uint64_t count);
/* Whether none of the files for a body with so many places, and no holes, has been deleted. */
bool disk_cache_has_files(struct disk_cache *cache, const uint8_t id[OBJECT_ID_BYTES],
                          uint64_t places);

enum {
    CACHED_HANDLE_BYTES_MAX = 128
};

struct cached_header {
    bool is_whole;  /* all of its body that may be cached is */
    bool is_closed; /* none of it may be: it has rules or seals, or could not be read */
    size_t handle_size, size;
    uint8_t handle[CACHED_HANDLE_BYTES_MAX];
    uint8_t stored[HEADER_BYTES_MAX];
};

/* -ENOENT if there is none, or a damaged one. */
MUST_CHECK int disk_cache_get_header(struct disk_cache *cache, const uint8_t id[OBJECT_ID_BYTES],
                                     struct cached_header *out);
/* Keeps other threads and mounts from doing the same, until the descriptor that it gives is closed.
 */
MUST_CHECK int disk_cache_lock(struct disk_cache *cache, const uint8_t id[OBJECT_ID_BYTES]);
MUST_CHECK int disk_cache_put_header(struct disk_cache *cache, const uint8_t id[OBJECT_ID_BYTES],
                                     const struct cached_header *header);

/* Unpins each object that is not wanted. With NULL, none is. */
MUST_CHECK int disk_cache_sweep(struct disk_cache *cache,
                                bool (*is_wanted)(const uint8_t *id, void *context), void *context);
/* Makes what has been pinned since the last time durable. */
void disk_cache_sync(struct disk_cache *cache);

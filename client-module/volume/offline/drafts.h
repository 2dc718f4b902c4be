/*
 * The stored bytes of drafts that no batch holds, in a file with no name. The spool has what they
 * came from, so they need not last. Thread-safe, and blocks on the disk.
 */
#pragma once

#include "object/edit.h"

#include <pthread.h>

struct drafts {
    pthread_mutex_t lock; /* guards the rest, and comes last */
    int fd;
    struct drafted_run *runs;
    uint64_t run_count; /* that the file has had room for */
};

#define DRAFTS_INIT                                                                                \
    {                                                                                              \
        PTHREAD_MUTEX_INITIALIZER, .fd = -1                                                        \
    }

/* Takes the room that drafts_put needs, on the disk of this folder. */
MUST_CHECK int drafts_reserve(struct drafts *drafts, int folder, const uint8_t id[OBJECT_ID_BYTES],
                              const struct piece *pieces, size_t count);
/* What it cannot write is a miss later. */
void drafts_put(struct drafts *drafts, const uint8_t id[OBJECT_ID_BYTES],
                const struct piece *pieces, size_t count);
/* Overwrites those of the places that it has, and returns whether there were any. */
bool drafts_overlay(struct drafts *drafts, const uint8_t id[OBJECT_ID_BYTES], struct place first,
                    size_t count, uint8_t *out);
/* Those of every object that does not stay. With NULL, none does. */
void drafts_drop(struct drafts *drafts, bool (*stays)(const uint8_t *id, void *context),
                 void *context);

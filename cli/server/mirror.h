/*
 * Copies folders with their owners, modes, times, user xattrs, holes and hard links. Files can be
 * staged while they are in use, so that the pass that needs stillness copies only what has changed.
 */
#pragma once

#include "common/cleanup.h"
#include "common/fault.h"

#include <stdbool.h>
#include <stdint.h>
#include <time.h>

#define MIRROR_STAGE "unfinished"

struct mirror {
    int to;
    int stage;
    struct staged_file *staged;
    struct timespec still_at;
    uint64_t copied_files; /* these two only rise */
    uint64_t copied_bytes;
    uint64_t losses; /* lines on standard output, for what a failing disk would not give */
};

#define MIRROR_CLOSED                                                                              \
    {                                                                                              \
        .to = -1, .stage = -1                                                                      \
    }

/* The folder must be new or empty. Needs mirror_close even after a failure. */
MUST_CHECK int mirror_open(struct mirror *mirror, const char *path, struct fault *fault);
void mirror_close(struct mirror *mirror);

/* Call at a moment when no change is under way. Only files older than that can be staged. */
void mirror_note_stillness(struct mirror *mirror);

/* A folder in the current directory. skip, which may be NULL, is asked about each name below it. */
struct mirror_source {
    const char *name;
    bool (*skip)(const char *name);
};

/* While it is in use. */
MUST_CHECK int mirror_stage(struct mirror *mirror, struct mirror_source source,
                            struct fault *fault);
/* While it is still. A folder that does not exist is passed over. */
MUST_CHECK int mirror_copy(struct mirror *mirror, struct mirror_source source, struct fault *fault);
MUST_CHECK int mirror_copy_file(struct mirror *mirror, const char *folder, const char *name,
                                struct fault *fault);

/* Drops what was staged in vain, and makes the copy durable. */
MUST_CHECK int mirror_finish(struct mirror *mirror, struct fault *fault);

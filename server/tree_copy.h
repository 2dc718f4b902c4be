/*
 * Copies folders with their owners, modes, times, user xattrs, holes and hard links. Files can be
 * staged while they are in use, so that the pass that pauses them copies only what has changed.
 */
#pragma once

#include "common/cleanup.h"
#include "common/fault.h"

#include <stdbool.h>
#include <stdint.h>
#include <time.h>

#define TREE_COPY_STAGE "unfinished"

/* Hears of what a failing disk would not give. The path is escaped, to fit on one line. */
typedef void loss_listener(const char *path, const char *what);

struct tree_copy {
    loss_listener *on_loss;
    int to;
    int stage;
    struct staged_file *staged;
    struct timespec paused_at;
    uint64_t copied_files; /* these two only rise */
    uint64_t copied_bytes;
    uint64_t losses; /* how often on_loss was called */
};

#define TREE_COPY_CLOSED                                                                           \
    {                                                                                              \
        .to = -1, .stage = -1                                                                      \
    }

/* The folder must be new or empty. Needs tree_copy_close even after a failure. */
MUST_CHECK int tree_copy_open(struct tree_copy *copy, const char *path, loss_listener *on_loss,
                              struct fault *fault);
void tree_copy_close(struct tree_copy *copy);

/* Call at a moment when no change is under way. Only files older than that can be staged. */
void tree_copy_note_pause(struct tree_copy *copy);

/* A folder in the current directory. skip, which may be NULL, is asked about each name below it. */
struct copy_source {
    const char *name;
    bool (*skip)(const char *name);
};

/* While it is in use. */
MUST_CHECK int tree_copy_stage(struct tree_copy *copy, struct copy_source source,
                               struct fault *fault);
/* While changes are paused. A folder that does not exist is passed over. */
MUST_CHECK int tree_copy_folder(struct tree_copy *copy, struct copy_source source,
                                struct fault *fault);
MUST_CHECK int tree_copy_file(struct tree_copy *copy, const char *folder, const char *name,
                              struct fault *fault);

/* Drops what was staged in vain, and makes the copy durable. */
MUST_CHECK int tree_copy_finish(struct tree_copy *copy, struct fault *fault);

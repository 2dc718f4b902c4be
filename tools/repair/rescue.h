/*
 * The caller's private folder in lost+found. What is saved lies there under its old path.
 * Paths start with a slash, but the root's is empty.
 */
#pragma once

#include "tools/repair/event.h"
#include "tools/repair/move.h"

#include <limits.h>

#define LOST_AND_FOUND "lost+found"

/* Set the volume, and zero the rest. */
struct rescue {
    struct volume *volume;
    bool root_is_left;   /* so lost+found may not be made */
    struct object *home; /* NULL until it is opened */
    char *home_path;
    struct object *log;
    uint64_t log_bytes;
    bool log_failed; /* some lines are missing from it */
    FILE *unlogged;
    char *unlogged_text;
    size_t unlogged_bytes;
};

/* Where something has been put. Starts zeroed. */
struct destination {
    struct object *directory;
    char *path;
    char name[NAME_MAX + 1];
};

void destination_clear(struct destination *destination);

/* Makes lost+found alone, which takes a right to the root. */
MUST_CHECK int rescue_make_lost_and_found(struct rescue *rescue);
/* Makes the folder if need be, and removes the copies that an interrupted run left unfinished. */
MUST_CHECK int rescue_open(struct rescue *rescue);
void rescue_close(struct rescue *rescue);
/* Whether the folder cannot be reached but through this path. */
bool rescue_depends_on(const struct rescue *rescue, const char *path);

/* Adds the event to the run's list of losses, which is durable on return if the folder is open. */
MUST_CHECK int rescue_log(struct rescue *rescue, const struct repair_event *event);

/* Makes an object whose name says that it is unfinished. */
MUST_CHECK int rescue_create(struct rescue *rescue, const struct store_new *what,
                             struct destination *destination, struct object **out);
/*
 * These two put it where the path says, under another name if that is taken. The first logs the
 * event before that, so no copy ever lies there with holes that are not listed.
 */
MUST_CHECK int rescue_finish(struct rescue *rescue, const struct repair_event *event,
                             struct destination *destination);
MUST_CHECK int rescue_move_in(struct rescue *rescue, struct location from, const char *path,
                              struct destination *out);
MUST_CHECK int rescue_remove(struct rescue *rescue, const struct destination *destination);

/* The caller frees it. NULL if out of memory. */
char *path_join(const char *folder, const char *name);

/*
 * The objects that the log names, and where each is now. An object is known by the volume, id and
 * principal in its header, so renames and links do not matter. Handles are only hints.
 */
#pragma once

#include "common/fault.h"
#include "format/header.h"
#include "ganesha-fsal/below.h"
#include "ganesha-fsal/journal/redo.h"

#include <uthash.h>

struct identity {
    uint8_t volume_id[VOLUME_ID_BYTES];
    uint8_t object_id[OBJECT_ID_BYTES];
    char principal[256];
    struct wire_handle hint; /* empty in a search; or else tells a volume from a copy beside it */
};

struct known {
    struct identity identity;
    uint64_t logged_generation; /* the highest */
    uint64_t stored_generation; /* when recovery began; 0 if it was not found */
    struct wire_handle body;    /* these two are set only by a search */
    struct wire_handle directory;
    uint64_t dead_from; /* for the caller; starts as UINT64_MAX */
    UT_hash_handle hh;
};

/* Starts zeroed, apart from `searched`. */
struct locator {
    struct known *all;
    bool searched; /* hints count for nothing */
};

void locator_clear(struct locator *locator);
/* Enters the object, and tries its hint if hints count. */
MUST_CHECK int locator_add(struct locator *locator, const struct redo_object *object);
/* Whether any hint has led to its object. */
bool locator_found_any(const struct locator *locator);
/* Finds the objects by reading every header in the export. */
MUST_CHECK int locator_search(struct locator *locator, struct handle *root, struct fault *fault);

/* One object of one record. */
struct located {
    struct known *known;
    struct header header;       /* the record's */
    struct handle *body;        /* NULL if the object has gone */
    struct handle *directory;   /* NULL if that has gone, or is not wanted */
    uint64_t stored_generation; /* now */
    bool stored_is_old;         /* the stored header is the one that the record replaces */
};

/* Fills `known` and `header` alone, for an object that has been entered. */
MUST_CHECK int locator_look_up(const struct locator *locator, const struct redo_object *object,
                               struct located *out);
/* Fills it all. *out starts zeroed, and needs located_release even after a failure. */
MUST_CHECK int locator_locate(const struct locator *locator, const struct redo_object *object,
                              struct located *out);
void located_release(struct located *located);

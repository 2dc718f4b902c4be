/* Which paths of a mounted volume are pinned. Thread-safe. */
#pragma once

#include "client-module/cache/pin_file.h"
#include "client-module/nfs/call.h"

#include <stdatomic.h>

struct object;
struct volume;

struct pins {
    int folder;             /* of pin files, or -1; constant */
    _Atomic bool are_any;   /* even while the mount is locked */
    struct pin_paths paths; /* under the volume's lock; empty while it is locked */
};

enum pin_reach {
    PIN_UNKNOWN, /* like the object's path */
    PIN_OUTSIDE,
    PIN_ON_THE_WAY, /* a directory above something that is pinned */
    PIN_WITHIN,
};

/* For a path from the root, which is empty. */
enum pin_reach pins_reach_path(const struct pin_paths *paths, const char *path);
/* For an object, or with a name its child. Never blocks. */
enum pin_reach pins_reach(struct object *object, const char *name);
/* For work in the background that offline work may have to wait for. */
enum nfs_patience pins_patience(const struct volume *volume);
void pins_copy(struct volume *volume, struct pin_paths *out);
void pins_wipe(struct volume *volume);

/* The rest block on the disk. They give -EPERM if the pins are another principal's. */

/* Takes up what the file says now. */
MUST_CHECK int pins_load(struct volume *volume);
/* Adds a path to the file, or takes it out. Returns whether that has changed it. -E2BIG if it is
 * full. */
MUST_CHECK int pins_change(struct volume *volume, const char *path, bool is_pinned);
MUST_CHECK int pins_remove_all(struct volume *volume);

/*
 * The folder that holds a server. The command enters it once, and the daemons run in it. So all
 * other paths are relative, need no quoting, and cannot be redirected by renaming a parent.
 */
#pragma once

#include "server/settings.h"

#include <limits.h>

/* On Ceph, what a standby needs is mounted here, and the usual names are links into it. */
#define SHARED_FOLDER "shared"
/*
 * The loose files among it. No name in shared/ itself may change once Ganesha has run: it caches
 * that directory, and after its death Ceph holds up such a change until it has been fenced.
 */
#define SHARED_FILES SHARED_FOLDER "/files"

struct folder {
    char path[PATH_MAX]; /* absolute */
    int fd;
    int lease;                /* see lease.h; -1 if it is not held */
    struct settings settings; /* filled by settings_load */
};

#define FOLDER_CLOSED                                                                              \
    {                                                                                              \
        .fd = -1, .lease = -1                                                                      \
    }

/* Makes path the current directory, whatever it holds. */
MUST_CHECK int folder_enter(struct folder *folder, const char *path, struct fault *fault);
/* The same for a server that exists, which must be root's alone. */
MUST_CHECK int folder_open(struct folder *folder, const char *path, struct fault *fault);
/* Fails if only the client is installed. Stopping a server must not depend on it. */
MUST_CHECK int folder_require_parts(struct fault *fault);
/* Opens and locks it, and loads its settings. */
MUST_CHECK int folder_load(struct folder *folder, const char *path, struct fault *fault);
void folder_close(struct folder *folder);

/* Whether the current directory is a server on Ceph. It needs neither settings nor a mount. */
bool folder_is_shared(void);

/* Waits for other commands that change this server. Closing also unlocks. */
MUST_CHECK int folder_lock(const struct folder *folder, struct fault *fault);
bool folder_try_lock(const struct folder *folder);
void folder_unlock(const struct folder *folder);

/* Reads a text file without its BOM. The caller frees *out. */
MUST_CHECK int folder_read(const char *name, size_t max, char **out, struct fault *fault);
/* Replaces a text file atomically. */
MUST_CHECK int folder_write(const char *name, struct fault *fault, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
/* Makes a directory with exactly this mode, or leaves the one that is there. */
MUST_CHECK int folder_make(const char *name, mode_t mode, struct fault *fault);
/* Makes or replaces a symbolic link. */
MUST_CHECK int folder_link(const char *name, const char *target, struct fault *fault);

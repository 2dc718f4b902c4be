/* A store, mounted through FUSE. */
#pragma once

#include "client-module/store/store.h"

struct mount_settings {
    const char *source; /* shown in the mount table, whose type is "fuse.rtnfs" */
    const char *mount_point;
    bool read_only;
    bool allow_other;
    bool dev, suid, noexec;
    size_t cache_bytes;
};

struct mount;

/* Mounts. The store must outlive the mount. */
MUST_CHECK int mount_new(struct store *store, const struct mount_settings *settings,
                         struct mount **out, struct fault *fault);
/* Answers the kernel until the mount is unmounted, or SIGTERM, SIGINT or SIGHUP arrives. */
MUST_CHECK int mount_serve(struct mount *mount);
/* Writes out what is buffered, and unmounts if that is still needed. */
void mount_free(struct mount *mount);
DEFINE_AUTO(struct mount, mount_free)

/* Writes out what is buffered, and syncs the open files and the root. Thread-safe; blocks. */
MUST_CHECK int mount_sync(struct mount *mount);

/* False once the kernel has let go, though the daemon may still be writing. Never blocks. */
bool mount_is_attached(struct mount *mount);

struct mount_status {
    uint64_t unwritten_bytes;
    uint64_t open_files;
};

/* Thread-safe; never waits for the network. */
void mount_status(struct mount *mount, struct mount_status *out);

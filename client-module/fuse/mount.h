/* A store, mounted through FUSE. */
#pragma once

#include "client-module/store/store.h"
#include "common/fault.h"
#include "common/metrics.h"

/* Whoever has the store's keys. */
struct key_holder {
    void (*wipe_keys)(void *context); /* once nothing of the mount's uses the store; may block */
    bool (*is_busy)(void *context);   /* uses the store too, so is not idle; never blocks */
    void *context;
};

struct mount_settings {
    const char *source; /* shown in the mount table, whose type is "fuse.rtnfs" */
    const char *mount_point;
    bool read_only;
    bool allow_other;
    bool dev, suid, noexec;
    bool keeps_umask;
    size_t cache_bytes;
    /* May be NULL. Its root answers to this name in the mount's, unless a real entry has that. */
    struct store *unlisted;
    const char *unlisted_name;
    struct key_holder key_holder; /* used only if the mount is locked, or has idle_ns */
    int64_t idle_ns;              /* lock after this long with no request; zero for never */
};

struct mount;

/* Mounts. The store must outlive the mount. */
MUST_CHECK int mount_new(struct store *store, const struct mount_settings *settings,
                         struct mount **out, struct fault *fault);
/* Answers the kernel until the mount is unmounted, or SIGTERM, SIGINT or SIGHUP arrives. */
MUST_CHECK int mount_serve(struct mount *mount);
/* After that: writes out what is buffered. It fails if the mount's end has lost any write. */
MUST_CHECK int mount_drain(struct mount *mount);
/* Unmounts if that is still needed. */
void mount_free(struct mount *mount);
DEFINE_AUTO(struct mount, mount_free)

/* Writes out what is buffered, and syncs the open files and the root. Thread-safe; blocks. */
MUST_CHECK int mount_sync(struct mount *mount);

/*
 * Locking writes out what is buffered, has the keys wiped, and drops names and contents from every
 * cache, the kernel's too. Requests fail with -ENOKEY, or with the given refusal, from its start.
 * These are thread-safe. Only mount_lock_soon does not block.
 */
MUST_CHECK int mount_lock(struct mount *mount);
void mount_lock_soon(struct mount *mount, int refusal);
/* Does nothing to a mount that is not locked. It stays locked if restore_keys fails. */
MUST_CHECK int mount_unlock(struct mount *mount, int (*restore_keys)(void *), void *context);

/* False once the kernel has let go, though the daemon may still be writing. Never blocks. */
bool mount_is_attached(struct mount *mount);

enum mount_state {
    MOUNT_UNLOCKED,
    MOUNT_LOCKING,
    MOUNT_LOCKED,
    MOUNT_UNLOCKING,
};

struct mount_status {
    enum mount_state state;
    uint64_t unwritten_bytes;
    uint64_t open_files;
};

/* Both are thread-safe, and never wait for the network. */
void mount_status(struct mount *mount, struct mount_status *out);
void mount_write_metrics(struct mount *mount, struct metrics *metrics);

/* A server's own ceph-fuse, which shows its folder in CephFS at shared/. Hold the folder's lock. */
#pragma once

#include "server/folder.h"

#define CEPH_DAEMON "ceph"
/* A link to the configuration, whose own path Ceph would split at a space or a comma. */
#define CEPH_CONFIG "run/ceph.conf"

/*
 * Mounts `path` of CephFS in place of any older mount. -ENOENT, with a fault, if there is none.
 * An attached mount ends with this process, so no daemon may depend on it.
 */
MUST_CHECK int ceph_mount(const struct folder *folder, const char *path, bool attached,
                          struct fault *fault);
/* Whether ceph-fuse runs. It fails if this process cannot see its mount. */
MUST_CHECK int ceph_is_mounted(bool *out, struct fault *fault);

enum {
    CEPH_MOUNT_ID_BITS = 54
};

/* The mount's random id, by which another machine can evict it. It is never 0. */
MUST_CHECK int ceph_mount_id(uint64_t *out, struct fault *fault);

/* Has Ceph fence the client with this uuid, which must be of our Ceph user. It may be gone. */
MUST_CHECK int ceph_evict(const struct folder *folder, const char *uuid, struct fault *fault);
MUST_CHECK int ceph_evict_mount(const struct folder *folder, uint64_t id, struct fault *fault);

/* Returns once all is written to the cluster. -EBUSY, with no fault, while the mount is in use. */
MUST_CHECK int ceph_unmount(struct fault *fault);
/* Kills ceph-fuse, which frees whatever waits for it. Ceph keeps its locks until it times out. */
void ceph_abort(void);

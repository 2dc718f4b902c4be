/* Copies of a whole server. Each is a server's folder itself. Paths are absolute. */
#pragma once

#include "server/folder.h"
#include "server/tree_copy.h"

/* The name of a backup on Ceph, which shares the lease for too long to be waited for. */
#define BACKUP_DAEMON "backup"

/*
 * From one moment, whether or not the server is running, and says how long writes waited. Call it
 * with the folder's lock, which it gives up and takes as needed.
 */
MUST_CHECK int backup_make(struct folder *folder, const char *path, loss_listener *on_loss,
                           int64_t *paused_ns, struct fault *fault);

/* From a stopped server, which it only reads. The copy gets folder->settings. Hold the lock. */
MUST_CHECK int backup_restore(const struct folder *folder, const char *path, loss_listener *on_loss,
                              struct fault *fault);

/* Fails if the export has volumes, and none of their roots has a header. */
MUST_CHECK int backup_check_xattrs(const struct folder *folder, struct fault *fault);

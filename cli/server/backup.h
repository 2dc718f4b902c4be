/* Copies of a whole server. Each is a server's folder itself. Paths are absolute. */
#pragma once

#include "cli/server/folder.h"

/*
 * From one moment, whether or not the server is running. Takes the folder's lock as needed.
 * The copy gets folder->settings.
 */
MUST_CHECK int backup_make(const struct folder *folder, const char *path, struct fault *fault);

/* From a stopped server, which it only reads. The copy gets folder->settings. Hold the lock. */
MUST_CHECK int backup_restore(const struct folder *folder, const char *path, struct fault *fault);

/* Fails if the export has volumes, and none of their roots has a header. */
MUST_CHECK int backup_check_xattrs(const struct folder *folder, struct fault *fault);

/* Local files and descriptors. All of these block, and retry on EINTR. */
#pragma once

#include "common/buffer.h"

#include <limits.h>
#include <sys/types.h>

/* Reads to the end of input. -EFBIG if there is more than capacity. */
MUST_CHECK int fd_read_all(int fd, void *buffer, size_t capacity, size_t *size);
MUST_CHECK int fd_write_all(int fd, struct span data);

/* Opens nothing but a regular file: -EMEDIUMTYPE. Returns the descriptor. */
MUST_CHECK int file_open_regular(int directory, const char *name);
/* The directory may be a failure to open it. The caller frees *bytes, even after a failure. */
MUST_CHECK int file_read_regular(int directory, const char *name, size_t max, uint8_t **bytes,
                                 size_t *size);

/* Replaces the file atomically and durably. */
MUST_CHECK int file_replace(const char *path, struct span data, mode_t mode);

/* Makes the path's last name durable. */
MUST_CHECK int file_sync_parent(const char *path);
/* Like mkdir -p, and durable. */
MUST_CHECK int directory_make_all(const char *path, mode_t mode);

#define STATE_FOLDER_USUAL "~/.local/state/rtnfs"

/* $XDG_STATE_HOME/rtnfs or the usual place, which need not exist. */
MUST_CHECK int state_folder(char out[PATH_MAX]);
/* The same for a name in one of its subfolders. */
MUST_CHECK int state_path(const char *subfolder, const char *name, char out[PATH_MAX]);

/* Gives a descriptor of one of those. -ENOENT if it is not there to open. */
MUST_CHECK int state_subfolder_open(const char *subfolder, bool make);
/* $XDG_CACHE_HOME/rtnfs or ~/.cache/rtnfs, like state_folder. */
MUST_CHECK int cache_folder(char out[PATH_MAX]);
/* $XDG_CONFIG_HOME/rtnfs or ~/.config/rtnfs, likewise. */
MUST_CHECK int config_folder(char out[PATH_MAX]);

/* From the kernel's generator. */
MUST_CHECK int random_fill(void *buffer, size_t size);

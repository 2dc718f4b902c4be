/* The process that serves one mount, from the passphrase to the last write. */
#pragma once

#include "client-module/daemon/background.h"
#include "client-module/fuse/mount.h"
#include "client-module/share/share.h"

#define COMPRESSION_WARNING                                                                        \
    "compression is on, so stored sizes tell the server something about contents; keep files "     \
    "that mix secrets with what others can choose in a volume that is never compressed"

enum compression {
    COMPRESSION_AS_VOLUME,
    COMPRESSION_ON,
    COMPRESSION_OFF,
};

struct daemon_settings {
    bool plain;
    bool no_ledger;
    bool no_write_behind;
    bool no_syslog;
    enum compression compression;
    int64_t retry_ns; /* how long to keep trying a server that is away */
    int64_t actimeo_ns;
    uint64_t cache_bytes;
    uint64_t disk_cache_bytes;          /* zero for none */
    char snapshot_folder[NAME_MAX + 1]; /* empty for none */
    const char *description;            /* a JSON object, for CONTROL_SHARE */
    struct mount_settings mount;        /* its mount point and flags */
};

/* Returns once the mount has ended. background is NULL in the foreground. */
MUST_CHECK int daemon_run(struct share *share, const struct daemon_settings *settings,
                          struct background *background, struct fault *fault);

/* The inside of a mount's daemon. For this folder alone. */
#pragma once

#include "client-module/daemon/control.h"
#include "client-module/daemon/daemon.h"

/* Constant from when the control socket opens until it closes. */
struct daemon {
    struct share *share;
    const struct daemon_settings *settings;
    struct keyring *keyring; /* NULL for a plain export */
    struct store *store;
    struct store *snapshots; /* NULL for a plain export */
    struct disk_cache *disk; /* these two may be NULL */
    struct pin_keeper *keeper;
    struct mount *mount;
    struct control *control;
    char share_key[PATH_MAX];
    time_t started;
    atomic_uint tasks; /* that are running */
};

/* The replies to CONTROL_STATUS, CONTROL_METRICS and CONTROL_SHARE, given a daemon. None blocks. */
json_t *status_report(void *context);
json_t *metrics_report(void *context);
json_t *share_report(void *context);
/* The reply to CONTROL_CONFLICTS, whose request ends in a NUL. */
json_t *conflicts_serve(void *context, struct span request);

/* JSON holds only Unicode, and a path may be any bytes. Empty text becomes null. */
json_t *json_of_text(const char *text);

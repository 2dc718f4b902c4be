/* What a mount's daemon gives as its metrics. */
#pragma once

#include "client-module/fuse/mount.h"
#include "common/json.h"

struct report {
    struct mount *mount;
    struct nfs_client *client;
    struct store *volume; /* NULL for a plain export */
    time_t started;
};

/* The reply to CONTROL_METRICS. Never waits for the network. */
json_t *report_metrics(struct report *report);

/* Waiting for a request to a mount's daemon that is slow, but not for one that is stuck. */
#pragma once

#include "cli/control.h"

enum {
    WATCH_SILENT_SECONDS = 10
};

struct watch {
    json_int_t silent_seconds_max;
    const char *remedy; /* for a server that does not answer */
};

/* As control_receive, and fails with FAULT_UNREACHABLE once the server is lost or silent. */
MUST_CHECK int watch_receive(const struct mount_entry *mount, int connection, struct watch watch,
                             json_t **reply, struct fault *fault);

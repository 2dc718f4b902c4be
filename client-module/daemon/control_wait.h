/* Waiting for a request to a mount's daemon that is slow, but not for one that is stuck. */
#pragma once

#include "client-module/daemon/control.h"
#include "keymgmt/secret.h"

enum {
    CONTROL_SILENT_SECONDS = 10
};

struct wait_limit {
    json_int_t silent_seconds_max;
    const char *remedy; /* for a server that does not answer */
};

/* As control_receive, and fails with FAULT_UNREACHABLE once the server is lost or silent. */
MUST_CHECK int control_wait(const struct mount_entry *mount, int connection,
                            struct wait_limit limit, json_t **reply, struct fault *fault);
/* Sends a request, with the credential unless NULL, and waits likewise for its result. */
MUST_CHECK int control_run(const struct mount_entry *mount, const char *request,
                           const struct secret *credential, const char *remedy,
                           struct fault *fault);

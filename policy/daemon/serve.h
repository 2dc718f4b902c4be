/* The loop that serves every socket. It never waits for a peer. */
#pragma once

#include "policy/daemon/service.h"

/* All are non-blocking. */
struct listeners {
    int signals; /* a signalfd, which ends the loop */
    int users;
    int queries;
};

MUST_CHECK int serve(struct policy_service *service, const struct listeners *listeners);

/* Making a server's folder. */
#pragma once

#include "server/backup.h"

struct server_plan {
    struct settings settings;
    const char *keytab;          /* absolute; NULL for a realm of its own */
    const struct folder *backup; /* on Ceph: fill it from this, which is open and locked */
    loss_listener *on_loss;      /* with a backup */
    bool standby;                /* on Ceph: join the server that is there, and take its settings */
    bool own_address;            /* ... but for `listen` */
};

/* Fills a new or empty folder. A failure leaves it as it was. */
MUST_CHECK int server_create(const char *path, const struct server_plan *plan, struct fault *fault);

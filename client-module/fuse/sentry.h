/* Locking the mount, on request or when it has been idle. mount.h has the calls. */
#pragma once

/* The thread that does it. It can wait for the kernel, which can wait for a worker. */
void *sentry_run(void *argument);

struct mount;

/* Refuses new requests, waits for the others, and takes what programs changed in mapped pages. */
void sentry_refuse_requests(struct mount *mount, int refusal);

/* libfuse's worker threads, as seen from between their requests. */
#pragma once

#include "client-module/fuse/state.h"

#include <signal.h>

/* Interrupts a worker that waits for a request. Its handler does nothing. */
#define SIGNAL_WAKE SIGUSR2

/* Reads the next request that admission.h lets in, as read(2) does. */
ssize_t workers_read(struct mount *mount, int fd, void *buffer, size_t capacity);
/* Waits until each worker has finished the request that it has now, and has wiped its memory. */
void workers_await_wipe(void);

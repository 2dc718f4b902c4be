/*
 * Lets another process keep the export still, to copy it (docs/reference/crashes.md). It is made of
 * locks on the log's file, so it opens again by itself if that process dies.
 */
#pragma once

#include "common/cleanup.h"

#include <stdbool.h>

/* The server's side. Thread-safe. */
struct gate {
    int fd;                  /* the log's; borrowed */
    pthread_mutex_t waiting; /* held by the newcomer that waits for the export */
    pthread_mutex_t mutex;
    unsigned inside; /* under mutex */
};

/* Waits while the export is kept still. A thread that is inside must not enter again. */
MUST_CHECK int gate_enter(struct gate *gate);
void gate_leave(struct gate *gate);
DEFINE_AUTO(struct gate, gate_leave)

/* Enters until the end of the scope, or returns from the caller. */
#define WITH_GATE(which)                                                                           \
    TRY(gate_enter(which));                                                                        \
    AUTO(gate_leave) __attribute__((unused)) struct gate *entered_ = (which)

/* Says, for as long as this process lives, that all in the log is applied when nobody is inside. */
MUST_CHECK int gate_announce(struct gate *gate);

/* The other side, with the log open for writing. Waits for those inside; lasts until the close. */
MUST_CHECK int gate_shut(int log_fd);
/* Whether gate_announce is in force, so that the export is whole without its log. */
bool gate_is_announced(int log_fd);

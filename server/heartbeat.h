/*
 * How a standby tells a hung server from a working one. The keeper has a read lock on one byte of
 * LEASE_FILE, whose offset gives its mount's id and a count, and moves it each second. The MDS
 * alone answers for locks. So unlike a file, the heartbeat can be read while its sender is frozen,
 * and it does not wait for a busy or missing OSD.
 */
#pragma once

#include "common/cleanup.h"

#include <stdbool.h>
#include <stdint.h>

enum {
    HEARTBEAT_SILENCE_S = 30 /* after which its sender counts as hung */
};

/* Beats from a thread of its own. */
MUST_CHECK int heartbeat_start(uint64_t mount_id);
/* Must come before LEASE_FD is closed. It waits for a beat that is under way. */
void heartbeat_stop(void);

/* Starts zeroed. */
struct heartbeat_watch {
    uint64_t mount_id; /* of the sender, or 0 if there is none */
    unsigned count;
    int64_t silent_since_ns;
    int64_t answered_ns;
};

/*
 * Call it about once a second. Returns for how many seconds the MDS has been answering promptly
 * that the heartbeat stands still. With no heartbeat that is 0.
 */
int heartbeat_look(struct heartbeat_watch *watch);

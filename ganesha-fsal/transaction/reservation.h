/* Holds other writers off some bodies, so that a writer who keeps losing gets its turn. */
#pragma once

#include "common/clock.h"
#include "ganesha-fsal/lock.h"

#include <sys/types.h>

#define RESERVATION_NS NS_PER_S

/* Writer ids can be read in headers, so an id counts only together with its user. */
struct writer_identity {
    uid_t uid;
    uint64_t writer_id;
};

/* Reserves all of the bodies, or none if somebody has one of them. */
void reservation_make(struct writer_identity who, const struct inode_key *keys, unsigned count);
void reservation_end(struct writer_identity who, struct inode_key key);

bool reservation_blocks(struct writer_identity who, struct inode_key key);
/* Waits while reservation_blocks. The caller holds no lock. */
void reservation_wait(struct writer_identity who, struct inode_key key, int64_t deadline_ns);

/*
 * The transactions on one body that hold its lock together, so as to share a sync. One at a time is
 * checked and logged, against the header of the one before. Then they are applied in that order.
 */
#pragma once

#include "ganesha-fsal/below_xattr.h"

struct staged;

/* Starts zeroed, and must not move once it has joined. */
struct chain_link {
    bool joined;
    struct inode_key key;
    struct span header; /* the new one, once it is logged */
    const struct staged *object;
    bool refused;
    uint64_t kept_bytes; /* if so, where the body ended before the first refused link grew it */
    pthread_cond_t changed;
    struct chain_link *prev, *next;
};

/* Waits until all that joined earlier are logged or gone. Hold the body's LOCK_CHAINED. */
void chain_join(struct chain_link *link, const struct staged *object);
/* 1 with the header of the link before, 0 if there is none, or -ECONFLICT if that was refused. */
MUST_CHECK int chain_pending_header(const struct chain_link *link, struct xattr_value *out);
/* Copies the page at this offset if a link before is to write it. If none is, it is as stored. */
bool chain_pending_page(const struct chain_link *link, uint64_t offset, uint8_t *page);
bool chain_is_refused(const struct chain_link *link);
/* Lets the next be checked. The header must outlive the link. */
void chain_logged(struct chain_link *link, struct span header);
/* Waits until those before have been applied. -ECONFLICT if one was refused. */
MUST_CHECK int chain_await_turn(struct chain_link *link);
/* This one is refused, and so are all that were logged behind it. */
void chain_refuse(struct chain_link *link);
/*
 * Accepts a link that has not joined. The last refused link to leave gives back what they all had
 * added to the body, so a refused one must be outside the gate.
 */
void chain_leave(struct chain_link *link);

/*
 * How much data may be on its way at once, going by the rate and delay that calls have met. It does
 * no I/O and reads no clock. docs/reference/streams.md explains it.
 *
 * The *delay* is the round trip of the idle path, and the *target* is that plus the queue that we
 * allow ourselves. A direction's *window* is what it carries within the target. It grows by what
 * calls have been seen to carry, and shrinks only on the word of a *probe*, an empty call. A late
 * transfer may only mean a slow disk, which smaller transfers would make worse.
 *
 * All but flow_pace need the client's lock.
 */
#pragma once

#include "client-module/nfs/client.h"
#include "common/clock.h"

enum {
    FLOW_REQUEST_BYTES_MIN = 32 * 1024,
    FLOW_LINKS_MAX = 8,
};

/* What a call carries. */
struct flow_load {
    enum nfs_direction direction;
    size_t bytes;  /* of READs or WRITEs */
    bool is_paced; /* it waits for room in the window */
    bool is_probe; /* it has nothing for the server to do */

    int64_t paid_ns; /* when the limit allows it, or zero if it has not asked */

    /* From when it was last sent. */
    int64_t sent_ns;
    uint64_t delivered; /* these two are its direction's */
    int64_t delivered_ns;
    bool is_alone; /* no data was on its way */
};

struct flow_direction {
    _Atomic size_t window; /* zero until something has been learnt */

    size_t bytes;       /* in flight */
    size_t paced_bytes; /* of those */
    size_t late_bytes;  /* of those, when a call was last late */
    size_t fitting;     /* the window for the rate that the latest paced call met */
    uint64_t delivered;
    int64_t delivered_ns; /* when a paced call was last answered, or the first after a pause sent */
    /* When the limit allows all that has asked, and the latest of that which is not paced. */
    int64_t paid_ns, unpaced_paid_ns;
};

struct flow {
    struct flow_direction directions[NFS_DIRECTIONS];
    uint64_t limit; /* bytes a second in each direction, or zero */
    _Atomic int64_t delay_ns;
    int64_t delay_seen_ns;
    int64_t drain_until_ns; /* paced calls wait, so that a probe can find the delay */
    int64_t probe_ns;       /* when to send one, or zero. Its sender clears this */
    int64_t probe_sent_ns;  /* of the one in flight, or zero */
    _Atomic unsigned links; /* how many connections the path has room for */
    int64_t links_seen_ns;
};

void flow_init(struct flow *flow, uint64_t limit);
/* Call it about every second. It forgets what has not been confirmed for long. */
void flow_age(struct flow *flow, int64_t now_ns);

/* Takes the load's share of the limit, once for each time that it is sent. */
void flow_pay(struct flow *flow, struct flow_load *load, int64_t now_ns);
/* For a load that will not be sent after all. */
void flow_refund(struct flow *flow, struct flow_load *load);
/* After paying: when the load may be sent, or INT64_MAX if others must land first. */
int64_t flow_due_ns(const struct flow *flow, const struct flow_load *load);
void flow_send(struct flow *flow, struct flow_load *load, size_t wire_bytes, int64_t now_ns);
/* Comes before flow_land, if there is a reply. */
void flow_answer(struct flow *flow, const struct flow_load *load, size_t wire_bytes,
                 int64_t arrived_ns);
void flow_land(struct flow *flow, const struct flow_load *load);

struct nfs_pace flow_pace(const struct flow *flow, enum nfs_direction way);

#include "client-module/nfs/flow.h"

#include <sys/param.h>

#define KIB ((size_t)1024)
#define MIB (1024 * KIB)

#define QUEUE_MIN_NS (200 * NS_PER_MS)
#define QUEUE_MAX_NS (500 * NS_PER_MS)
#define DELAY_LIFETIME_NS (15 * NS_PER_S)
#define WINDOW_LIFETIME_NS (10 * NS_PER_S) /* unused: a laptop may have moved by then */
#define LINKS_LIFETIME_NS (30 * NS_PER_S)
#define DEBT_MAX_NS (500 * NS_PER_MS) /* that calls with no data, which never wait, may run up */
#define PROBE_LAG_NS (30 * NS_PER_MS) /* or it would pass the READ that was sent just before */
#define FAR_NS (5 * NS_PER_MS)        /* below it, the two machines are the limit and not TCP */

#define LOCAL_NS NS_PER_MS /* below it, the path is a cable */

#define WINDOW_MIN (2 * (size_t)FLOW_REQUEST_BYTES_MIN)
#define WINDOW_FIRST (384 * KIB)
#define LOCAL_WINDOW_FIRST (4 * MIB) /* a third of a second at 100 Mbit/s */
#define WINDOW_MAX (64 * MIB)
#define WINDOW_STEP (8 * KIB) /* added at each probe, so that mounts on one link even out */
#define STREAM_MAX (16 * MIB)
#define FAR_STREAM_MAX (32 * MIB)
#define MOUNT_MAX (48 * MIB)
/* On a cable, more would only take fresh memory, which is slow to fault in. */
#define LOCAL_STREAM_MAX (12 * MIB)
#define LOCAL_MOUNT_MAX (16 * MIB)
#define LINK_BYTES (7 * MIB / 4) /* nearly all that Linux's default buffers keep on the wire */

enum {
    GROWTH_MAX = 4, /* a shaper lets a first burst through at any rate */
    DRAIN_TARGETS = 4,
    DRAIN_SELDOM = 8,
};

static int64_t target_ns(const struct flow *flow)
{
    const int64_t delay_ns = flow->delay_ns;

    return delay_ns + MIN(MAX(delay_ns, QUEUE_MIN_NS), QUEUE_MAX_NS);
}

static size_t scale(uint64_t bytes, int64_t by_ns, int64_t over_ns)
{
    return (size_t)MIN((double)bytes * (double)by_ns / (double)over_ns, (double)WINDOW_MAX);
}

static bool is_local(const struct flow *flow)
{
    const int64_t delay_ns = flow->delay_ns;

    return delay_ns && delay_ns < LOCAL_NS;
}

static size_t learnt_window(const struct flow *flow, const struct flow_direction *direction)
{
    const size_t window = direction->window;

    return window ?: is_local(flow) ? LOCAL_WINDOW_FIRST : WINDOW_FIRST;
}

static void widen(const struct flow *flow, struct flow_direction *direction, size_t window)
{
    if (window > learnt_window(flow, direction))
        direction->window = window;
}

static size_t window_of(const struct flow *flow, const struct flow_direction *direction)
{
    const size_t window = learnt_window(flow, direction);
    const size_t allowed = flow->limit ? scale(flow->limit, target_ns(flow), NS_PER_S) : window;

    return MAX(MIN(window, allowed), WINDOW_MIN);
}

void flow_init(struct flow *flow, uint64_t limit)
{
    *flow = (struct flow){.limit = limit, .links = 1};
}

void flow_age(struct flow *flow, int64_t now_ns)
{
    for (size_t i = 0; i < NFS_DIRECTIONS; i++) {
        struct flow_direction *direction = &flow->directions[i];

        if (!direction->paced_bytes && now_ns - direction->delivered_ns > WINDOW_LIFETIME_NS)
            direction->window = 0;
    }
    if (now_ns - flow->links_seen_ns > LINKS_LIFETIME_NS)
        flow->links = 1;
}

static int64_t cost_ns(const struct flow *flow, int64_t bytes)
{
    return bytes * NS_PER_S / (int64_t)flow->limit;
}

/* The limit's allowance for the last moment may still be used, as after a late wake-up. */
static int64_t pay(int64_t paid_ns, int64_t price_ns, int64_t now_ns)
{
    return MAX(paid_ns, now_ns - QUEUE_MIN_NS) + price_ns;
}

/* What is not paced may pass what has paid before it, as long as it takes under half the limit. */
void flow_pay(struct flow *flow, struct flow_load *load, int64_t now_ns)
{
    struct flow_direction *direction = &flow->directions[load->direction];

    if (!flow->limit || !load->bytes || load->paid_ns)
        return;
    const int64_t price_ns = cost_ns(flow, (int64_t)load->bytes);

    load->paid_ns = direction->paid_ns = pay(direction->paid_ns, price_ns, now_ns);
    if (!load->is_paced)
        load->paid_ns = direction->unpaced_paid_ns =
            MIN(load->paid_ns, pay(direction->unpaced_paid_ns, 2 * price_ns, now_ns));
}

void flow_refund(struct flow *flow, struct flow_load *load)
{
    struct flow_direction *direction = &flow->directions[load->direction];

    if (!load->paid_ns)
        return;
    load->paid_ns = 0;
    direction->paid_ns -= cost_ns(flow, (int64_t)load->bytes);
    direction->unpaced_paid_ns = MIN(direction->unpaced_paid_ns, direction->paid_ns);
}

/* For what a message had beyond the data that was paid for, or less than that. */
static void settle(struct flow *flow, const struct flow_load *load, enum nfs_direction way,
                   size_t wire_bytes, int64_t now_ns)
{
    struct flow_direction *direction = &flow->directions[way];
    const size_t paid = load->direction == way ? load->bytes : 0;

    if (flow->limit)
        direction->paid_ns =
            MIN(pay(direction->paid_ns, cost_ns(flow, (int64_t)wire_bytes - (int64_t)paid), now_ns),
                load->bytes ? INT64_MAX : MAX(direction->paid_ns, now_ns + DEBT_MAX_NS));
}

int64_t flow_due_ns(const struct flow *flow, const struct flow_load *load)
{
    const struct flow_direction *direction = &flow->directions[load->direction];

    if (!load->is_paced)
        return load->paid_ns;
    if (direction->paced_bytes &&
        direction->paced_bytes + load->bytes / 2 > window_of(flow, direction))
        return INT64_MAX;
    return MAX(load->paid_ns, flow->drain_until_ns);
}

static bool is_idle(const struct flow *flow)
{
    return !flow->directions[NFS_UP].bytes && !flow->directions[NFS_DOWN].bytes;
}

void flow_send(struct flow *flow, struct flow_load *load, size_t wire_bytes, int64_t now_ns)
{
    struct flow_direction *own = &flow->directions[load->direction];

    load->sent_ns = now_ns;
    if (load->is_paced && !own->paced_bytes)
        own->delivered_ns = now_ns;
    load->delivered = own->delivered;
    load->delivered_ns = own->paced_bytes ? own->delivered_ns : now_ns;
    load->is_alone = is_idle(flow);
    if (load->is_probe)
        flow->probe_sent_ns = now_ns;
    own->bytes += load->bytes;
    own->paced_bytes += load->is_paced ? load->bytes : 0;
    load->paid_ns = 0;
    settle(flow, load, NFS_UP, wire_bytes, now_ns);
}

/* A route may get longer, so the shortest round trip does not count for ever. */
static void learn_delay(struct flow *flow, const struct flow_load *load, int64_t took_ns)
{
    const int64_t delay_ns = flow->delay_ns;
    const bool is_old = load->sent_ns - flow->delay_seen_ns > DELAY_LIFETIME_NS;
    const bool is_clean = load->is_alone && load->bytes < FLOW_REQUEST_BYTES_MIN;

    if (!delay_ns || took_ns < delay_ns || (is_old && is_clean))
        flow->delay_ns = took_ns;
    if (took_ns <= flow->delay_ns + flow->delay_ns / 4)
        flow->delay_seen_ns = load->sent_ns;
}

static void learn_from_probe(struct flow *flow, const struct flow_load *probe, int64_t took_ns)
{
    const int64_t now_ns = probe->sent_ns + took_ns;
    const bool has_queued = took_ns > (flow->delay_ns + target_ns(flow)) / 2;
    int64_t drain_after_ns = DRAIN_SELDOM * DELAY_LIFETIME_NS;

    for (size_t i = 0; i < NFS_DIRECTIONS; i++) {
        struct flow_direction *direction = &flow->directions[i];
        const size_t late_bytes = direction->late_bytes;

        if (late_bytes && has_queued)
            direction->window = direction->fitting + WINDOW_STEP;
        else
            widen(flow, direction, late_bytes + late_bytes / 4);
        /* A delay that is out of date brings it down to here. */
        if (late_bytes && learnt_window(flow, direction) < 2 * WINDOW_MIN)
            drain_after_ns = DELAY_LIFETIME_NS;
        direction->late_bytes = 0;
    }
    if (probe->is_alone)
        flow->drain_until_ns = 0;
    else if (has_queued && now_ns - MAX(flow->delay_seen_ns, flow->drain_until_ns) > drain_after_ns)
        flow->drain_until_ns = now_ns + DRAIN_TARGETS * MAX(target_ns(flow), took_ns);
}

/* The rate counts from the answer before it was sent, since a call was half carried by then. */
static void learn_from_transfer(struct flow *flow, const struct flow_load *load, int64_t took_ns)
{
    const int64_t now_ns = load->sent_ns + took_ns;
    const int64_t span_ns = MAX(now_ns - load->delivered_ns, took_ns);
    struct flow_direction *direction = &flow->directions[load->direction];
    const uint64_t carried = direction->delivered - load->delivered;
    const int64_t allowed_ns = target_ns(flow);
    const size_t fitting = scale(carried, MIN(allowed_ns, GROWTH_MAX * span_ns), span_ns);

    widen(flow, direction, fitting);
    if (!load->is_paced)
        return;
    direction->delivered_ns = MAX(direction->delivered_ns, now_ns);
    /* All at once, since each stalls the stream while TCP gets it up to speed. */
    if (carried > load->bytes && flow->delay_ns >= FAR_NS &&
        scale(carried, flow->delay_ns, span_ns) > LINK_BYTES) {
        flow->links = FLOW_LINKS_MAX;
        flow->links_seen_ns = now_ns;
    }
    direction->fitting = fitting;
    if (took_ns <= allowed_ns)
        return;
    direction->late_bytes = direction->paced_bytes;
    /* A probe that is still out has said enough, and the queue must not be filled up again. */
    if (flow->probe_sent_ns && now_ns - flow->probe_sent_ns > allowed_ns)
        direction->window = fitting + WINDOW_STEP;
    if (!flow->probe_sent_ns && !flow->probe_ns)
        flow->probe_ns = now_ns + PROBE_LAG_NS;
}

void flow_answer(struct flow *flow, const struct flow_load *load, size_t wire_bytes,
                 int64_t arrived_ns)
{
    const int64_t took_ns = MAX(arrived_ns - load->sent_ns, 1);
    const size_t expected = load->direction == NFS_DOWN ? load->bytes : 0;

    settle(flow, load, NFS_DOWN, wire_bytes, arrived_ns);
    /* A READ is short at the end of a file, and then says little of the path. */
    flow->directions[load->direction].delivered +=
        expected ? MIN(expected, wire_bytes) : load->bytes;
    learn_delay(flow, load, took_ns);
    if (load->is_probe)
        learn_from_probe(flow, load, took_ns);
    else if (load->bytes)
        learn_from_transfer(flow, load, took_ns);
}

void flow_land(struct flow *flow, const struct flow_load *load)
{
    struct flow_direction *own = &flow->directions[load->direction];

    own->bytes -= load->bytes;
    own->paced_bytes -= load->is_paced ? load->bytes : 0;
    if (load->is_probe)
        flow->probe_sent_ns = 0;
    if (load->sent_ns < flow->drain_until_ns && is_idle(flow))
        flow->probe_ns = load->sent_ns;
}

/* Requests are powers of two, so that they stay aligned with the pages of a file's tree. */
struct nfs_pace flow_pace(const struct flow *flow, enum nfs_direction way)
{
    const struct flow_direction *direction = &flow->directions[way];
    const size_t window = window_of(flow, direction);
    const size_t enough = flow->links > 1 ? FAR_STREAM_MAX : STREAM_MAX;
    size_t request = FLOW_REQUEST_BYTES_MIN;

    while (4 * request <= window)
        request *= 2;
    if (is_local(flow))
        return (struct nfs_pace){request, MIN(window + request, LOCAL_STREAM_MAX), LOCAL_MOUNT_MAX};
    return (struct nfs_pace){request, MIN(window + request, enough), MOUNT_MAX};
}

/* A stream of reads on a simulated path: one queue at the link, and one at the server's disk. */
#include "client-module/nfs/flow.h"
#include "common/testing.h"

#include <sys/param.h>

#define MB INT64_C(1000000)

enum {

    CALLS_MAX = 256,
    CALL_BYTES = 300,
    REQUEST_BYTES_MAX = 1024 * 1024,
};

struct path {
    int64_t bytes_per_s;
    int64_t delay_ms;
    int64_t disk_ms; /* for each READ, one at a time */
};

struct sim {
    struct flow flow;
    struct path path;
    int64_t now_ns;
    int64_t link_free_ns, disk_free_ns;
    struct call {
        struct flow_load load;
        int64_t ready_ns;   /* at the server */
        int64_t arrives_ns; /* zero until it is on the link */
    } calls[CALLS_MAX];
    size_t count;
    struct flow_load next; /* of the stream */
};

struct outcome {
    int64_t bytes_per_s;
    int64_t queue_ms; /* the longest that a small reply would have waited */
};

static void start(struct sim *sim, struct path path, uint64_t limit)
{
    const int64_t now_ns = 1000 * NS_PER_S;
    struct flow_load first = {0};

    *sim = (struct sim){.path = path, .now_ns = now_ns};
    flow_init(&sim->flow, limit);
    flow_send(&sim->flow, &first, CALL_BYTES, now_ns - MAX(path.delay_ms * NS_PER_MS, 1));
    flow_answer(&sim->flow, &first, CALL_BYTES, now_ns);
    flow_land(&sim->flow, &first);
}

static void send_call(struct sim *sim, struct flow_load load)
{
    struct call *call = &sim->calls[sim->count++];

    assert_true(sim->count < CALLS_MAX);
    *call = (struct call){load, .ready_ns = sim->now_ns};
    if (load.bytes)
        call->ready_ns = sim->disk_free_ns =
            MAX(sim->disk_free_ns, sim->now_ns) + sim->path.disk_ms * NS_PER_MS;
    flow_send(&sim->flow, &call->load, CALL_BYTES, sim->now_ns);
}

static void send_what_is_due(struct sim *sim)
{
    for (;;) {
        const struct nfs_pace pace = flow_pace(&sim->flow, NFS_DOWN);

        if (!sim->next.bytes)
            sim->next = (struct flow_load){NFS_DOWN, MIN(pace.request_bytes, REQUEST_BYTES_MAX),
                                           .is_paced = true};
        flow_pay(&sim->flow, &sim->next, sim->now_ns);
        if (sim->flow.directions[NFS_DOWN].bytes >= pace.stream_bytes ||
            flow_due_ns(&sim->flow, &sim->next) > sim->now_ns)
            break;
        send_call(sim, sim->next);
        sim->next = (struct flow_load){0};
    }
    if (sim->flow.probe_ns && sim->flow.probe_ns <= sim->now_ns) {
        sim->flow.probe_ns = 0;
        send_call(sim, (struct flow_load){.is_probe = true});
    }
}

/* Returns the bytes that have arrived. */
static int64_t carry(struct sim *sim)
{
    int64_t arrived = 0;
    size_t kept = 0;

    for (struct call *call = sim->calls; call < sim->calls + sim->count; call++) {
        const int64_t bytes = (int64_t)call->load.bytes;

        if (!call->arrives_ns && call->ready_ns <= sim->now_ns) {
            sim->link_free_ns = MAX(sim->link_free_ns, sim->now_ns) +
                                (bytes + CALL_BYTES) * NS_PER_S / sim->path.bytes_per_s;
            call->arrives_ns = sim->link_free_ns + sim->path.delay_ms * NS_PER_MS;
        }
        if (!call->arrives_ns || call->arrives_ns > sim->now_ns) {
            sim->calls[kept++] = *call;
            continue;
        }
        flow_answer(&sim->flow, &call->load, bytes + CALL_BYTES, call->arrives_ns);
        flow_land(&sim->flow, &call->load);
        arrived += bytes;
    }
    sim->count = kept;
    return arrived;
}

static struct outcome stream_for(struct sim *sim, int64_t seconds)
{
    struct outcome outcome = {0};

    for (int64_t ms = 0; ms < seconds * 1000; ms++) {
        sim->now_ns += NS_PER_MS;
        flow_age(&sim->flow, sim->now_ns);
        outcome.bytes_per_s += carry(sim);
        send_what_is_due(sim);
        outcome.queue_ms = MAX(outcome.queue_ms, (sim->link_free_ns - sim->now_ns) / NS_PER_MS);
    }
    outcome.bytes_per_s /= seconds;
    return outcome;
}

static void assert_full_and_short(struct sim *sim, int64_t queue_ms)
{
    const struct outcome outcome = stream_for(sim, 20);

    assert_in_range(outcome.bytes_per_s, sim->path.bytes_per_s * 9 / 10, INT64_MAX);
    assert_in_range(outcome.queue_ms, 0, queue_ms);
}

static void any_link_is_filled_with_a_short_queue(void **state)
{
    static const int64_t rates[] = {MB / 8, MB / 3, MB, 3 * MB, 12 * MB, 40 * MB};
    static const int64_t delays[] = {0, 2, 40, 100, 300, 600};
    struct sim sim;

    (void)state;
    for (size_t i = 0; i < COUNT_OF(rates) * COUNT_OF(delays); i++) {
        const struct path path = {rates[i % COUNT_OF(rates)], delays[i / COUNT_OF(rates)], 1};

        start(&sim, path, 0);
        stream_for(&sim, path.delay_ms ? 10 : 90); /* which starts with a large window */
        assert_full_and_short(&sim, path.delay_ms <= 100 ? 600 : 1000);
    }
}

static void a_slow_disk_does_not_shrink_requests(void **state)
{
    struct sim sim;

    (void)state;
    for (int64_t disk_ms = 30; disk_ms < 1000; disk_ms *= 3) {
        start(&sim, (struct path){100 * MB, 1, disk_ms}, 0);
        stream_for(&sim, 30);
        assert_in_range(flow_pace(&sim.flow, NFS_DOWN).request_bytes, REQUEST_BYTES_MAX, SIZE_MAX);
    }
}

static void a_change_of_rate_is_followed(void **state)
{
    struct sim sim;

    (void)state;
    start(&sim, (struct path){20 * MB, 40, 1}, 0);
    stream_for(&sim, 5);
    sim.path.bytes_per_s = MB;
    stream_for(&sim, 15);
    assert_full_and_short(&sim, 500);
    sim.path.bytes_per_s = 20 * MB;
    stream_for(&sim, 1);
    assert_full_and_short(&sim, 500);
}

static void a_longer_route_is_not_taken_for_a_queue(void **state)
{
    struct sim sim;

    (void)state;
    start(&sim, (struct path){10 * MB, 1, 1}, 0);
    stream_for(&sim, 5);
    sim.path.delay_ms = 400;
    stream_for(&sim, 30);
    assert_full_and_short(&sim, 1000);
}

static void only_a_long_fast_path_gets_more_links(void **state)
{
    static const struct {
        struct path path;
        unsigned links;
    } cases[] = {
        {{58 * MB, 40, 1}, FLOW_LINKS_MAX},
        {{12 * MB, 200, 1}, FLOW_LINKS_MAX},
        {{30 * MB, 40, 1}, 1},
        {{1000 * MB, 2, 1}, 1},
    };
    struct sim sim;

    (void)state;
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        start(&sim, cases[i].path, 0);
        stream_for(&sim, 5);
        assert_int_equal(sim.flow.links, cases[i].links);
    }
}

static void a_pause_forgets_the_window_and_the_links(void **state)
{
    struct sim sim;

    (void)state;
    start(&sim, (struct path){100 * MB, 40, 1}, 0);
    const size_t first = flow_pace(&sim.flow, NFS_DOWN).stream_bytes;

    stream_for(&sim, 2);
    assert_in_range(flow_pace(&sim.flow, NFS_DOWN).stream_bytes, 10 * first, SIZE_MAX);
    for (; sim.count; sim.now_ns += NS_PER_MS)
        carry(&sim);
    flow_age(&sim.flow, sim.now_ns + 60 * NS_PER_S);
    assert_int_equal(flow_pace(&sim.flow, NFS_DOWN).stream_bytes, first);
    assert_int_equal(sim.flow.links, 1);
}

static void a_limit_holds_streams_but_not_a_small_read(void **state)
{
    struct sim sim;

    (void)state;
    for (int64_t limit = MB / 20; limit < 100 * MB; limit *= 10) {
        struct flow_load small = {NFS_DOWN, .bytes = 4096};

        start(&sim, (struct path){200 * MB, 40, 1}, limit);
        assert_in_range(stream_for(&sim, 30).bytes_per_s, limit * 95 / 100, limit * 103 / 100);
        flow_pay(&sim.flow, &small, sim.now_ns);
        assert_true(flow_due_ns(&sim.flow, &small) <= sim.now_ns);
    }
}

static void small_reads_and_a_stream_share_a_limit(void **state)
{
    struct flow_load small = {NFS_DOWN, .bytes = (size_t)64 * 1024};
    int64_t read = 0;
    int64_t streamed = 0;
    struct sim sim;

    (void)state;
    start(&sim, (struct path){200 * MB, 1, 1}, MB);
    for (int ms = 0; ms < 30 * 1000; ms++) {
        flow_pay(&sim.flow, &small, sim.now_ns);
        if (flow_due_ns(&sim.flow, &small) <= sim.now_ns) {
            small.paid_ns = 0;
            read += (int64_t)small.bytes;
        }
        sim.now_ns += NS_PER_MS;
        streamed += carry(&sim);
        send_what_is_due(&sim);
    }
    assert_in_range(read + streamed, 29 * MB, 31 * MB);
    assert_in_range(read, 10 * MB, 20 * MB);
}

static void calls_with_no_data_hold_data_up_only_briefly(void **state)
{
    struct flow_load small = {NFS_DOWN, .bytes = 4096};
    struct sim sim;

    (void)state;
    start(&sim, (struct path){200 * MB, 1, 1}, MB / 30);
    for (int i = 0; i < 10 * 1000; i++, sim.now_ns += NS_PER_MS) {
        send_call(&sim, (struct flow_load){0});
        carry(&sim);
    }
    flow_pay(&sim.flow, &small, sim.now_ns);
    assert_true(flow_due_ns(&sim.flow, &small) <= sim.now_ns + NS_PER_S / 10);
    assert_in_range(stream_for(&sim, 2).bytes_per_s, 1, MB / 30);
}

static void calls_that_were_given_up_leave_no_debt(void **state)
{
    struct sim sim;

    (void)state;
    start(&sim, (struct path){200 * MB, 1, 1}, MB);
    for (int i = 0; i < 1000; i++) {
        struct flow_load load = {NFS_DOWN, .bytes = (size_t)128 * 1024, .is_paced = i % 2};

        flow_pay(&sim.flow, &load, sim.now_ns);
        flow_refund(&sim.flow, &load);
    }
    assert_in_range(stream_for(&sim, 2).bytes_per_s, MB * 9 / 10, MB * 12 / 10);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(any_link_is_filled_with_a_short_queue),
        cmocka_unit_test(a_slow_disk_does_not_shrink_requests),
        cmocka_unit_test(a_change_of_rate_is_followed),
        cmocka_unit_test(a_longer_route_is_not_taken_for_a_queue),
        cmocka_unit_test(only_a_long_fast_path_gets_more_links),
        cmocka_unit_test(a_pause_forgets_the_window_and_the_links),
        cmocka_unit_test(a_limit_holds_streams_but_not_a_small_read),
        cmocka_unit_test(calls_that_were_given_up_leave_no_debt),
        cmocka_unit_test(small_reads_and_a_stream_share_a_limit),
        cmocka_unit_test(calls_with_no_data_hold_data_up_only_briefly),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}

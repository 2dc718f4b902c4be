/* The queue, over a store whose writes wait at a gate until the test gives each its result. */
#include "client-module/store/update_queue.h"
#include "client-module/store/write_behind.h"
#include "common/clock.h"
#include "common/testing.h"

#include <string.h>

enum {
    MOUNT_BYTES = 48 * 1024 * 1024,
    MIB = STORE_IO_BYTES_MAX,
    OBJECTS = 4,
    WRITES_MAX = 64,
    IN_FLIGHT = 16,
    PENDING = 1,  /* a write's result, until the test gives one */
    CONFLICT = 2, /* it is to be sent again */
    PATIENCE_MS = 30000,
    GLANCE_MS = 100, /* for something that must not happen */
};

/* One sending of a write, which is also its proposal. */
struct attempt {
    struct store_write write;
    uint8_t first_byte;
    const struct attempt *base;
    int result;
    _Atomic int references;
};

static struct fake {
    struct store_ops ops;
    struct store store;
    struct store_object objects[OBJECTS];
    struct write_owner owners[OBJECTS];
    struct write_behind *behind;
    int refusal;

    pthread_mutex_t lock; /* guards all below */
    pthread_cond_t changed;
    struct attempt attempts[WRITES_MAX];
    unsigned sent;
    unsigned entered;
    unsigned accepted;
    unsigned failures;
    int last_failure;
    bool is_gate_open; /* every write succeeds at once */
} fake;

static const uint8_t zeros[MIB];

static void raise_count(unsigned *count)
{
    WITH_LOCK(&fake.lock);

    ++*count;
    pthread_cond_broadcast(&fake.changed);
}

static unsigned count_within(const unsigned *count, unsigned wanted, int duration_ms)
{
    const int64_t deadline_ns = clock_now_ns() + duration_ms * NS_PER_MS;
    WITH_LOCK(&fake.lock);

    while (*count < wanted && cond_wait_until(&fake.changed, &fake.lock, deadline_ns))
        continue;
    return *count;
}

static void await_count(const unsigned *count, unsigned wanted)
{
    assert_int_equal(count_within(count, wanted, PATIENCE_MS), wanted);
}

static void answer(unsigned attempt, int result)
{
    WITH_LOCK(&fake.lock);

    fake.attempts[attempt].result = result;
    pthread_cond_broadcast(&fake.changed);
}

static void open_gate(void)
{
    WITH_LOCK(&fake.lock);

    fake.is_gate_open = true;
    pthread_cond_broadcast(&fake.changed);
}

static void hold_proposal(void *proposal)
{
    ((struct attempt *)proposal)->references++;
}

static void release_proposal(void *proposal)
{
    ((struct attempt *)proposal)->references--;
}

static struct attempt *send_write(const struct store_write *write, const struct attempt *base)
{
    WITH_LOCK(&fake.lock);
    struct attempt *attempt = &fake.attempts[fake.sent++];

    attempt->write = *write;
    attempt->first_byte = write->extent_count ? write->extents[0].data.data[0] : 0;
    attempt->base = base;
    attempt->result = PENDING;
    pthread_cond_broadcast(&fake.changed);
    return attempt;
}

static int await_reply(const struct attempt *attempt)
{
    WITH_LOCK(&fake.lock);

    while (attempt->result == PENDING && !fake.is_gate_open)
        pthread_cond_wait(&fake.changed, &fake.lock);
    return attempt->result == PENDING ? 0 : attempt->result;
}

/* As a volume does it. */
static int fake_write(struct store *store, struct update *update, struct store_write *write)
{
    int result = CONFLICT;

    (void)store;
    raise_count(&fake.entered);
    while (result == CONFLICT) {
        void *base;

        result = update_wait_sent(update, &base);
        if (result == 0) {
            struct attempt *attempt = send_write(write, base);

            update_propose(update, attempt);
            result = await_reply(attempt);
        }
        if (base)
            release_proposal(base);
        update_wait_first(update);
        if (update->base_has_failed)
            result = CONFLICT;
        if (result != 0)
            update_withdraw(update);
    }
    return result;
}

/* As an ordinary export does it. */
static int fake_write_alongside(struct store *store, struct update *update,
                                struct store_write *write)
{
    (void)store;
    update_run_alongside(update);
    return await_reply(send_write(write, NULL));
}

static void keep_object(struct store *store, struct store_object *object)
{
    (void)store;
    (void)object;
}

static struct store_pace fast_pace(struct store *store, bool for_writes)
{
    (void)store;
    (void)for_writes;
    return (struct store_pace){STORE_WRITE_BYTES_MAX, (size_t)16 * STORE_IO_BYTES_MAX, MOUNT_BYTES};
}

static int accept_bytes(void *unused)
{
    (void)unused;
    raise_count(&fake.accepted);
    return fake.refusal;
}

static void note_failure(void *unused, int result)
{
    (void)unused;
    fake.last_failure = result;
    raise_count(&fake.failures);
}

static int set_up(void **state)
{
    static const struct store_ops ops = {.hold = keep_object,
                                         .release = keep_object,
                                         .pace = fast_pace,
                                         .write = fake_write,
                                         .hold_proposal = hold_proposal,
                                         .release_proposal = release_proposal};

    (void)state;
    fake = (struct fake){
        .ops = ops,
        .store = {&fake.ops, .join_lock = PTHREAD_MUTEX_INITIALIZER, .small_writes = true},
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .changed = PTHREAD_COND_INITIALIZER,
    };
    TRY(write_behind_new(&fake.store, &fake.behind));
    for (unsigned i = 0; i < OBJECTS; i++) {
        fake.objects[i] = (struct store_object){.queue = UPDATE_QUEUE_INIT};
        fake.owners[i] = (struct write_owner){&fake.store,  fake.behind,  &fake.objects[i],
                                              accept_bytes, note_failure, NULL};
    }
    return 0;
}

/* Fails if a proposal has kept a reference. */
static int tear_down(void **state)
{
    (void)state;
    open_gate();
    for (unsigned i = 0; i < OBJECTS; i++)
        update_queue_flush(&fake.objects[i]);
    write_behind_free(fake.behind);
    for (unsigned i = 0; i < fake.sent; i++)
        if (fake.attempts[i].references)
            return -1;
    return 0;
}

static int add_text(uint64_t offset, const char *text)
{
    return update_queue_add_bytes(fake.owners,
                                  (struct store_extent){offset, span_of_text(text), NULL}, false);
}

/* Fills a buffer, so it needs no flush. */
static int add_mib(unsigned object, uint64_t index)
{
    return update_queue_add_bytes(
        &fake.owners[object], (struct store_extent){index * MIB, span_of(zeros, MIB), NULL}, false);
}

static uint64_t mib_of(unsigned attempt)
{
    return fake.attempts[attempt].write.extents[0].offset / MIB;
}

static void small_writes_and_a_change_go_as_one_with_no_flush(void **state)
{
    const struct store_write *write = &fake.attempts[0].write;
    struct stat stat = {.st_mode = S_IFREG};
    struct unwritten unwritten;

    (void)state;
    assert_ok(add_text(10, "one"));
    assert_ok(add_text(13, "two"));
    assert_ok(
        update_queue_add_change(fake.owners, &(struct store_change){STORE_MODE, .mode = 0640}));
    update_queue_unwritten(fake.objects, &unwritten);
    unwritten_apply(&unwritten, &stat);
    assert_int_equal(stat.st_size, 16);
    assert_int_equal(stat.st_mode, S_IFREG | 0640);
    assert_int_equal(update_queue_flush_range(fake.objects, 0, 10), 16);

    await_count(&fake.sent, 1);
    assert_int_equal(write->extent_count, 1);
    assert_true(span_equal(write->extents[0].data, span_of_text("onetwo")));
    assert_int_equal(write->change.fields, STORE_MODE | STORE_MTIME | STORE_CTIME);
    answer(0, 0);
    assert_int_equal(update_queue_flush_range(fake.objects, 15, 1), 0);
    assert_false(update_queue_has_unwritten(fake.objects));
}

static void bytes_that_the_owner_turns_away_are_not_kept(void **state)
{
    (void)state;
    fake.refusal = -EINTR;
    assert_int_equal(add_text(0, "x"), -EINTR);
    assert_false(update_queue_has_unwritten(fake.objects));
}

static void *add_one_more(void *object)
{
    return add_mib(*(unsigned *)object, IN_FLIGHT) == 0 ? object : NULL;
}

/* It must be held back until writes have been answered. */
static void check_that_one_more_waits(unsigned object, unsigned in_flight)
{
    pthread_t thread;
    void *added;

    await_count(&fake.accepted, in_flight);
    assert_ok(thread_start(&thread, add_one_more, &object));
    assert_int_equal(count_within(&fake.accepted, in_flight + 1, GLANCE_MS), in_flight);
    open_gate();
    pthread_join(thread, &added);
    assert_non_null(added);
}

static void sixteen_writes_are_in_flight_each_on_the_one_ahead(void **state)
{
    const struct store_change change = {STORE_MODE, .mode = 0600};

    (void)state;
    for (unsigned i = 0; i < IN_FLIGHT; i++)
        assert_ok(add_mib(0, i));
    await_count(&fake.sent, IN_FLIGHT);
    for (unsigned i = 0; i < IN_FLIGHT; i++) {
        assert_int_equal(mib_of(i), i);
        assert_ptr_equal(fake.attempts[i].base, i ? &fake.attempts[i - 1] : NULL);
    }
    assert_int_equal(update_queue_add_change(fake.owners, &change), -EBUSY);
    check_that_one_more_waits(0, IN_FLIGHT);
}

static void all_objects_share_one_bound_on_memory(void **state)
{
    const unsigned most = MOUNT_BYTES / MIB;

    (void)state;
    for (unsigned i = 0; i < most; i++)
        assert_ok(add_mib(i / IN_FLIGHT, i % IN_FLIGHT));
    check_that_one_more_waits(OBJECTS - 1, most);
}

static void after_a_conflict_the_writes_are_sent_again_in_order(void **state)
{
    (void)state;
    for (unsigned i = 0; i < 3; i++)
        assert_ok(add_mib(0, i));
    await_count(&fake.sent, 3);
    answer(2, CONFLICT);
    answer(1, CONFLICT);
    answer(0, CONFLICT);
    await_count(&fake.sent, 4);
    open_gate();
    update_queue_flush(fake.objects);
    assert_int_equal(fake.sent, 6);
    assert_null(fake.attempts[3].base);
    for (unsigned i = 0; i < 3; i++)
        assert_int_equal(mib_of(3 + i), i);
    assert_int_equal(fake.failures, 0);
}

static void a_failure_takes_the_writes_behind_it_along(void **state)
{
    (void)state;
    assert_ok(add_mib(0, 0));
    assert_ok(add_mib(0, 1));
    assert_ok(add_mib(0, 0)); /* overlaps, so it is not started */
    assert_ok(add_text(5 * MIB, "x"));
    await_count(&fake.sent, 2);
    answer(0, -ENOSPC);
    answer(1, CONFLICT);
    update_queue_flush(fake.objects);
    assert_int_equal(fake.entered, 2);
    assert_int_equal(fake.sent, 2);
    assert_int_equal(fake.failures, 2);
    assert_int_equal(fake.last_failure, -ENOSPC);

    open_gate();
    assert_ok(add_text(0, "y"));
    update_queue_flush(fake.objects);
    assert_int_equal(fake.attempts[2].first_byte, 'y');
    assert_int_equal(fake.failures, 2);
}

static void *write_now(void *result)
{
    struct store_write write = {fake.objects, .extent_count = 1,
                                .extents = {{0, span_of_text("n"), NULL}}};

    *(int *)result = update_queue_write_now(&fake.store, &write);
    return NULL;
}

static void an_unbuffered_failure_spares_a_write_that_has_not_started(void **state)
{
    pthread_t thread;
    struct update exclusive = {.object = fake.objects};
    int result;

    (void)state;
    assert_ok(thread_start(&thread, write_now, &result));
    await_count(&fake.sent, 1);
    update_join(&fake.store, &exclusive, 1); /* keeps the next from starting */
    assert_ok(add_text(1, "b"));
    answer(0, -EACCES);
    pthread_join(thread, NULL);
    update_leave(&exclusive);
    open_gate();
    update_queue_flush(fake.objects);
    assert_int_equal(result, -EACCES);
    assert_int_equal(fake.attempts[1].first_byte, 'b');
    assert_int_equal(fake.failures, 0);
}

/* If the writes behind it took threads, none would be left for the overlapping one ahead. */
static void an_update_of_several_objects_keeps_its_place_in_each(void **state)
{
    struct update updates[3] = {
        {.object = &fake.objects[0]}, {.object = &fake.objects[1]}, {.object = &fake.objects[2]}};

    (void)state;
    assert_ok(add_mib(0, 0));
    assert_ok(add_text(0, "a"));
    update_join(&fake.store, updates, COUNT_OF(updates));
    for (unsigned i = 0; i < 2 * IN_FLIGHT; i++)
        assert_ok(add_mib(1 + i % 2, i));
    open_gate();
    for (unsigned i = 0; i < COUNT_OF(updates); i++)
        update_wait_first(&updates[i]);
    assert_int_equal(count_within(&fake.entered, 3, GLANCE_MS), 2);
    assert_int_equal(fake.attempts[1].first_byte, 'a');
    for (unsigned i = 0; i < COUNT_OF(updates); i++)
        update_leave(&updates[i]);
    await_count(&fake.sent, 2 + 2 * IN_FLIGHT);
}

static void writes_with_no_proposals_end_in_any_order(void **state)
{
    (void)state;
    fake.ops.write = fake_write_alongside;
    assert_ok(add_mib(0, 0));
    await_count(&fake.sent, 1);
    assert_ok(add_mib(0, 1));
    await_count(&fake.sent, 2);
    answer(1, -EIO);
    await_count(&fake.failures, 1);
    assert_true(update_queue_has_unwritten(fake.objects));
}

#define QUEUE_TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        QUEUE_TEST(small_writes_and_a_change_go_as_one_with_no_flush),
        QUEUE_TEST(bytes_that_the_owner_turns_away_are_not_kept),
        QUEUE_TEST(sixteen_writes_are_in_flight_each_on_the_one_ahead),
        QUEUE_TEST(all_objects_share_one_bound_on_memory),
        QUEUE_TEST(after_a_conflict_the_writes_are_sent_again_in_order),
        QUEUE_TEST(a_failure_takes_the_writes_behind_it_along),
        QUEUE_TEST(an_unbuffered_failure_spares_a_write_that_has_not_started),
        QUEUE_TEST(an_update_of_several_objects_keeps_its_place_in_each),
        QUEUE_TEST(writes_with_no_proposals_end_in_any_order),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}

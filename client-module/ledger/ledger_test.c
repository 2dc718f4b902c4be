#include "client-module/ledger/recent.h"
#include "client-module/ledger/state.h"
#include "client-module/ledger/unpublished.h"
#include "common/testing.h"
#include "format/digest.h"
#include "object/lineage.h"

#include <fcntl.h>
#include <ftw.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/wait.h>

#define OWN (WRITER_WITH_LEDGER_MIN + 1)
#define OTHER (WRITER_WITH_LEDGER_MIN + 2)

enum {
    MANY =
        RECENT_BUCKETS * RECENT_SLOTS + 500, /* more than the recent entries, and than the gone */
};

static char home[] = "/tmp/rtnfs-ledger-XXXXXX";
static struct fault fault;

/* A ledger keeps no note of which writers are settled, so nobody is. */
static struct ledger_entry next_state(struct ledger_entry entry, uint64_t writer)
{
    struct header header = {.generation = entry.generation,
                            .writer_count = entry.writer_count,
                            .horizons = entry.horizons};

    memcpy(header.writers, entry.writers, sizeof entry.writers);
    lineage_extend(&header, (struct author){.writer_id = writer});
    memcpy(entry.writers, header.writers, sizeof entry.writers);
    entry.generation = header.generation;
    entry.writer_count = header.writer_count;
    entry.horizons = header.horizons;
    entry.epoch = 1;
    assert_ok(digest_of(span_of(entry.writers, entry.writer_count * sizeof *entry.writers),
                        entry.digest));
    return entry;
}

static struct ledger_entry first_state(unsigned number, uint64_t writer)
{
    struct ledger_entry entry = {0};
    uint8_t digest[DIGEST_BYTES];

    assert_ok(digest_of(span_of(&number, sizeof number), digest));
    memcpy(entry.id, digest, OBJECT_ID_BYTES);
    return next_state(entry, writer);
}

static struct ledger *open_ledger(uint8_t volume)
{
    struct ledger *ledger = NULL;

    assert_ok(ledger_open((uint8_t[VOLUME_ID_BYTES]){volume}, &ledger, &fault));
    return ledger;
}

static void note(struct ledger *ledger, struct ledger_entry entry)
{
    struct ledger_entry held;

    entry.flags |= entry.writers[0].id == OWN ? LEDGER_OWN : 0;
    assert_ok(ledger_note(ledger, &entry, OWN, &held));
}

static void create_all(struct ledger *ledger, unsigned first, unsigned end, uint64_t writer)
{
    for (unsigned i = first; i < end; i++)
        note(ledger, first_state(i, writer));
}

static unsigned count_known(struct ledger *ledger, unsigned end)
{
    unsigned known = 0;

    for (unsigned i = 0; i < end; i++) {
        struct ledger_entry entry = first_state(i, OWN);
        struct ledger_entry held;

        assert_ok(ledger_recall(ledger, entry.id, &held));
        known += held.generation > 0;
    }
    return known;
}

/* Takes them for published. */
static size_t count_unpublished(struct ledger *ledger)
{
    SCOPED(unpublished_clear) struct unpublished list = {0};

    assert_ok(ledger_list_unpublished(ledger, &list, &fault));
    assert_false(list.has_more);
    assert_ok(ledger_note_published(ledger, &list, 1, &fault));
    return list.count;
}

static void processes_that_are_killed_lose_nothing(void **state)
{
    pid_t children[3];
    int status;

    (void)state;
    for (unsigned i = 0; i < COUNT_OF(children); i++) {
        children[i] = fork();
        assert_true(children[i] >= 0);
        if (children[i] == 0) {
            create_all(open_ledger(1), i * MANY, (i + 1) * MANY, OWN);
            (void)raise(SIGKILL);
        }
    }
    for (unsigned i = 0; i < COUNT_OF(children); i++) {
        assert_int_equal(waitpid(children[i], &status, 0), children[i]);
        assert_int_equal(status, SIGKILL);
    }
    AUTO(ledger_close) struct ledger *ledger = open_ledger(1);

    assert_int_equal(count_known(ledger, 3 * MANY), 3 * MANY);
    assert_int_equal(count_unpublished(ledger), 3 * MANY);
    assert_int_equal(count_unpublished(ledger), 0);
}

static void a_write_during_a_publication_is_left_for_the_next(void **state)
{
    AUTO(ledger_close) struct ledger *ledger = open_ledger(7);

    (void)state;
    for (unsigned flushes = 0; flushes < 2; flushes++) {
        SCOPED(unpublished_clear) struct unpublished list = {0};

        note(ledger, first_state(flushes, OWN));
        note(ledger, first_state(9 + flushes, OTHER));
        assert_ok(ledger_list_unpublished(ledger, &list, &fault));
        assert_int_equal(list.count, 1);
        note(ledger, next_state(first_state(flushes, OWN), OWN));
        if (flushes)
            ledger_close(open_ledger(7));
        assert_ok(ledger_note_published(ledger, &list, 1, &fault));
        assert_int_equal(count_unpublished(ledger), 1);
    }
}

static unsigned known_after_deleting_all(uint8_t volume, uint64_t creator)
{
    AUTO(ledger_close) struct ledger *ledger = open_ledger(volume);

    create_all(ledger, 0, MANY, creator);
    for (unsigned i = 0; i < MANY; i++) {
        struct ledger_entry last = next_state(first_state(i, creator), OWN);

        last.flags = LEDGER_GONE;
        note(ledger, last);
    }
    ledger_close(open_ledger(volume));
    return count_known(ledger, MANY);
}

static void the_deleted_are_dropped_or_kept_within_bounds(void **state)
{
    (void)state;
    assert_int_equal(known_after_deleting_all(2, OWN), 0);
    assert_int_equal(known_after_deleting_all(3, OTHER), TABLES_GONE_MAX);
}

static void a_walk_spares_what_it_met_and_what_changed_meanwhile(void **state)
{
    AUTO(ledger_close) struct ledger *walker = open_ledger(4);
    AUTO(ledger_close) struct ledger *mount = open_ledger(4);
    uint64_t forgotten;

    (void)state;
    create_all(mount, 0, MANY, OWN);
    for (unsigned round = 0; round < 2; round++) {
        assert_ok(ledger_walk_begin(walker, &fault));
        assert_int_equal(count_known(walker, 3), 3);
        note(mount, round ? next_state(next_state(first_state(3, OWN), OWN), OWN)
                          : next_state(first_state(3, OWN), OWN));
        assert_ok(ledger_walk_end(walker, &forgotten, &fault));
        assert_int_equal(forgotten, round ? 0 : MANY - 4);
        assert_int_equal(count_known(mount, MANY), round ? 4 : MANY);
    }
}

static void a_database_that_cannot_grow_is_trouble_and_forgets_nothing(void **state)
{
    AUTO(ledger_close) struct ledger *ledger = open_ledger(5);
    struct rlimit usual;
    unsigned end = 0;

    (void)state;
    assert_ok(getrlimit(RLIMIT_FSIZE, &usual));
    assert_true(signal(SIGXFSZ, SIG_IGN) != SIG_ERR);
    assert_ok(setrlimit(RLIMIT_FSIZE, &(struct rlimit){1 << 20, usual.rlim_max}));
    for (; end < 20 * MANY && ledger_trouble(ledger).kind == FAULT_NONE; end++)
        create_all(ledger, end, end + 1, OWN);
    assert_ok(setrlimit(RLIMIT_FSIZE, &usual));
    assert_non_null(strstr(ledger_trouble(ledger).text, "cannot keep the ledger"));
    assert_int_equal(count_known(ledger, end), end);

    ledger->next_flush_ns = 0;
    assert_int_equal(count_unpublished(ledger), end);
    assert_null(ledger->overflow);
    assert_int_equal(ledger_trouble(ledger).kind, FAULT_NONE);
    assert_int_equal(count_known(ledger, end), end);
}

static void a_stalled_ledger_fails_at_once_until_it_is_free(void **state)
{
    AUTO(ledger_close) struct ledger *ledger = open_ledger(6);
    AUTO(ledger_close) struct ledger *stopped = open_ledger(6);
    struct ledger_entry held;

    (void)state;
    assert_ok(recent_lock(stopped->recent, RECENT_ACCESS, F_WRLCK, 0));
    ledger->stalled = true;
    for (unsigned i = 0; i < 100; i++) /* which would outlast the test's time limit */
        assert_int_equal(ledger_recall(ledger, first_state(i, OWN).id, &held), -EIO);
    assert_non_null(strstr(ledger_trouble(ledger).text, "locked"));
    assert_ok(recent_lock(stopped->recent, RECENT_ACCESS, F_UNLCK, 0));
    assert_int_equal(count_known(ledger, 1), 0);
    assert_int_equal(ledger_trouble(ledger).kind, FAULT_NONE);
}

static int make_home(void **state)
{
    (void)state;
    return mkdtemp(home) ? setenv("XDG_STATE_HOME", home, 1) : -1;
}

static int remove_one(const char *path, const struct stat *status, int type, struct FTW *place)
{
    (void)status;
    (void)type;
    (void)place;
    return remove(path);
}

static int remove_home(void **state)
{
    (void)state;
    return nftw(home, remove_one, 8, FTW_DEPTH | FTW_PHYS);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(processes_that_are_killed_lose_nothing),
        cmocka_unit_test(a_write_during_a_publication_is_left_for_the_next),
        cmocka_unit_test(the_deleted_are_dropped_or_kept_within_bounds),
        cmocka_unit_test(a_walk_spares_what_it_met_and_what_changed_meanwhile),
        cmocka_unit_test(a_database_that_cannot_grow_is_trouble_and_forgets_nothing),
        cmocka_unit_test(a_stalled_ledger_fails_at_once_until_it_is_free),
    };

    return cmocka_run_group_tests(tests, make_home, remove_home);
}

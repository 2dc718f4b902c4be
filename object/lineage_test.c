#include "common/testing.h"
#include "format/digest.h"
#include "object/freshness.h"
#include "object/lineage.h"

#include <string.h>

#define OWN WRITER_WITH_LEDGER_MIN

enum {
    VERY_MANY = 1000
};

static struct ledger_entry entry_of(const struct header *header)
{
    struct ledger_entry entry = {.generation = header->generation,
                                 .horizons = header->horizons,
                                 .epoch = 1,
                                 .writer_count = header->writer_count};

    memcpy(entry.writers, header->writers, sizeof entry.writers);
    assert_ok(digest_of(span_of(entry.writers, sizeof entry.writers), entry.digest));
    return entry;
}

static struct ledger_entry write_as(struct header *header, uint64_t writer, bool builds_on_settled)
{
    lineage_extend(header, (struct author){writer, .builds_on_settled = builds_on_settled});
    return entry_of(header);
}

static void one_history_never_looks_forked(void **state)
{
    struct ledger_entry history[60];
    unsigned seed = 1;

    (void)state;
    for (unsigned round = 0; round < 400; round++) {
        struct header header = {0};

        for (size_t late = 0; late < COUNT_OF(history); late++) {
            const uint64_t writer =
                rand_r(&seed) % (1 + round % 20) + (rand_r(&seed) % 4 ? OWN : 0);
            const bool settles = late && (unsigned)rand_r(&seed) % 4 < round % 5;

            if (late && !settles)
                history[late - 1].flags = LEDGER_UNSETTLED;
            for (size_t early = 0; early < late; early++) /* a ledger holds a writer's latest */
                history[early].flags *= history[early].writers[0].id != writer;
            history[late] = write_as(&header, writer, settles);
            if (rand_r(&seed) % 100 == 0) {
                lineage_leap(&header, header.generation + rand_r(&seed) % 3);
                history[late] = entry_of(&header);
            }
            for (size_t early = 0; early < late; early++) {
                const struct published_entry published = freshness_to_publish(&history[early], 0);

                assert_int_equal(ledger_entry_compare(&history[early], &history[late]),
                                 LEDGER_NEWER);
                assert_int_equal(ledger_entry_compare(&history[late], &history[early]),
                                 LEDGER_OLDER);
                assert_int_equal(freshness_judge_published(&published, &history[late]),
                                 VERDICT_SOUND);
            }
        }
    }
}

/* Gives the write that is lost, and leaves the header as it was before that. */
static struct ledger_entry lose_a_write(struct header *header)
{
    write_as(header, OWN, false);
    struct header lost = *header;

    return write_as(&lost, OWN, false);
}

static void mounts_with_no_ledger_never_hide_a_lost_write(void **state)
{
    struct header header = {0};
    const struct ledger_entry lost = lose_a_write(&header);
    const struct published_entry published = freshness_to_publish(&lost, 0);

    (void)state;
    for (unsigned writer = 1; writer < VERY_MANY; writer++) {
        const struct ledger_entry later = write_as(&header, writer, false);

        assert_int_equal(ledger_entry_compare(&lost, &later), LEDGER_FORKED);
        assert_int_equal(freshness_judge_published(&published, &later), VERDICT_FORK);
    }
}

static void writers_who_publish_never_hide_one_that_was_not(void **state)
{
    struct header header = {0};
    struct ledger_entry lost = lose_a_write(&header);

    (void)state;
    lost.flags = LEDGER_UNSETTLED;
    for (unsigned writer = 1; writer < VERY_MANY; writer++) {
        const struct ledger_entry later = write_as(&header, OWN + writer, writer > 1);

        assert_int_equal(ledger_entry_compare(&lost, &later), LEDGER_FORKED);
    }
}

static void it_takes_eight_writers_who_do_not_publish(void **state)
{
    struct header header = {0};
    const struct ledger_entry lost = lose_a_write(&header);

    (void)state;
    for (unsigned writer = 1; writer <= HEADER_WRITERS_MAX + 1; writer++) {
        const struct ledger_entry later = write_as(&header, OWN + writer, false);

        assert_int_equal(ledger_entry_compare(&lost, &later),
                         writer <= HEADER_WRITERS_MAX ? LEDGER_FORKED : LEDGER_NEWER);
    }
}

static void the_latest_other_writer_always_shows(void **state)
{
    struct header header = {0};

    (void)state;
    for (unsigned writer = 0; writer < 3 * HEADER_WRITERS_MAX; writer++) {
        write_as(&header, OWN + writer, writer >= HEADER_WRITERS_MAX);
        assert_int_equal(header.writers[1].id, writer ? OWN + writer - 1 : 0);
    }
}

static void an_epoch_never_falls(void **state)
{
    struct header header = {0};
    struct ledger_entry early = write_as(&header, OWN, false);
    const struct ledger_entry late = write_as(&header, OWN, false);

    (void)state;
    early.epoch = 2;
    const struct published_entry published = freshness_to_publish(&early, 0);

    assert_int_equal(ledger_entry_compare(&early, &late), LEDGER_FORKED);
    assert_int_equal(freshness_judge_published(&published, &late), VERDICT_FORK);
}

static void an_index_includes_its_own_past_and_no_other(void **state)
{
    AUTO_FREE struct published_index *index = calloc(1, sizeof *index);

    (void)state;
    assert_non_null(index);
    index->record.epoch = 2;
    for (uint64_t position = 1; position <= INDEX_MACHINES_MAX + 10; position++)
        published_index_advance(index, (struct published_machine){position, .position = position});
    for (uint64_t position = 0; position <= index->position; position++) {
        assert_int_equal(freshness_judge_head(index, (struct ledger_head){position, position, 2}),
                         0);
        assert_int_equal(freshness_judge_head(index, (struct ledger_head){position, 0, 2}),
                         position <= 10 ? VERDICT_SOUND : VERDICT_LEDGER_FORKED);
    }
    assert_int_equal(freshness_judge_head(index, (struct ledger_head){20, 19, 1}),
                     VERDICT_LEDGER_FORKED);
    assert_int_equal(freshness_judge_head(index, (struct ledger_head){20, 20, 3}),
                     VERDICT_LEDGER_FORKED);
    assert_int_equal(freshness_judge_head(index, (struct ledger_head){index->position + 1, 1, 1}),
                     VERDICT_LEDGER_BEHIND);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(one_history_never_looks_forked),
        cmocka_unit_test(mounts_with_no_ledger_never_hide_a_lost_write),
        cmocka_unit_test(writers_who_publish_never_hide_one_that_was_not),
        cmocka_unit_test(it_takes_eight_writers_who_do_not_publish),
        cmocka_unit_test(the_latest_other_writer_always_shows),
        cmocka_unit_test(an_epoch_never_falls),
        cmocka_unit_test(an_index_includes_its_own_past_and_no_other),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}

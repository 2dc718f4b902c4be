/*
 * What a mount and the server tell each other about snapshots, and schedules as people write them.
 * Input: a byte for the kind, and the value. A list's values are parts.
 */
#include "format/snapshot.h"
#include "fuzz/fuzz.h"

#include <string.h>
#include <time.h>

enum kind {
    LIST,
    ORDER,
    SUMMARY,
    CHANGES,
    SCHEDULE,
    NUMBER,
    TEXT,
    KINDS
};

static const char *text_of(struct span bytes)
{
    char *text = scratch(bytes.size + 1);

    return bytes.size ? memcpy(text, bytes.data, bytes.size) : text;
}

static int check_list(struct span input)
{
    SCOPED(snapshot_list_clear) struct snapshot_list list = {0};

    for (struct reader in = reader_of(input); in.rest.size;) {
        const struct span value = take_part(&in);
        struct writer again = scratch_writer(value.size);
        size_t i = list.count;

        TRY(snapshot_list_add(&list, value));
        for (; i < list.count; i++) {
            const struct snapshot *each = &list.items[i];

            REQUIRE(each->number > (i ? each[-1].number : 0) && !strchr(each->name, '/'));
            REQUIRE(*each->name != '.' && snapshot_list_find(&list, each->name));
            snapshot_encode(&again, each);
        }
        REQUIRE(writer_end(&again) == 0 && span_equal(writer_span(&again), value));
    }
    return 0;
}

static bool has_rule_as_good(const struct schedule *schedule, struct rule old)
{
    for (unsigned i = 0; i < schedule->count; i++)
        if (old.every % schedule->rules[i].every == 0 && schedule->rules[i].keep >= old.keep)
            return true;
    return false;
}

/* What the server does with one that it has read, when a client sets another. */
static void check_change(struct schedule schedule, const char *text)
{
    const int64_t now = time(NULL);
    char spelt[SCHEDULE_TEXT_BYTES];
    struct schedule wanted;

    for (unsigned i = 0; i < schedule.count; i++) {
        schedule_spell(&schedule, schedule.rules[i].ends, spelt);
        REQUIRE(strnlen(spelt, sizeof spelt) < sizeof spelt);
    }
    REQUIRE(schedule_keep_due(&schedule, 0, now) <= HOLD_SECONDS_MAX);
    REQUIRE(schedule_parse(text, &wanted, &(struct fault){0}) == 0);
    struct schedule next = schedule;
    const int result = schedule_change(&next, &wanted, now);

    REQUIRE(result == 0 || result == -E2BIG);
    schedule_tidy(&next, now);
    schedule_tidy(&schedule, now);
    for (unsigned i = 0; i < schedule.count; i++)
        REQUIRE(has_rule_as_good(&next, schedule.rules[i]));
}

static int check_text(const char *text)
{
    char spelt[SCHEDULE_TEXT_BYTES];
    struct schedule schedule, again;
    struct fault fault = {0};
    struct writer stored = scratch_writer(SCHEDULE_BYTES_MAX);

    TRY(explained(schedule_parse(text, &schedule, &fault), &fault));
    schedule_encode(&stored, &schedule);
    REQUIRE(schedule_decode(writer_span(&stored), &again) == 0);
    schedule_spell(&again, 0, spelt);
    REQUIRE(schedule_parse(spelt, &again, &fault) == 0 && again.count == schedule.count);
    REQUIRE(memcmp(again.rules, schedule.rules, sizeof again.rules) == 0);
    return 0;
}

static int check_number(const char *text)
{
    const char *rest = text;
    int64_t number;

    TRY(snapshot_unspell(&rest, &number));
    REQUIRE(number >= 0 && rest == text + SNAPSHOT_DIGITS);
    REQUIRE(strncasecmp(snapshot_spell(number).text, text, SNAPSHOT_DIGITS) == 0);
    return 0;
}

/* Whatever is accepted has only the one encoding. */
int fuzz_one(struct span input)
{
    struct reader in = reader_of(input);
    const enum kind kind = take_u8(&in) % KINDS;
    const struct span bytes = scratch_copy(in.rest);
    struct writer again = scratch_writer(bytes.size);
    struct history_summary summary;
    struct snapshot_order order;
    struct changes changes;

    switch (kind) {
    case ORDER:
        TRY(snapshot_order_decode(bytes, &order));
        REQUIRE(!snapshot_name_is_time(order.name) || strlen(order.name) == 18);
        snapshot_order_encode(&again, &order);
        break;
    case SUMMARY:
        TRY(history_summary_decode(bytes, &summary));
        history_summary_encode(&again, &summary);
        break;
    case CHANGES:
        TRY(changes_decode(bytes, &changes));
        REQUIRE(changes.names.size % NAME_HASH_BYTES == 0);
        changes_encode(&again, &changes);
        break;
    case SCHEDULE:
        TRY(schedule_decode(bytes, &summary.schedule));
        check_change(summary.schedule, "off");
        check_change(summary.schedule, "default");
        schedule_encode(&again, &summary.schedule);
        break;
    case NUMBER:
        return check_number(text_of(bytes));
    case TEXT:
        return check_text(text_of(bytes));
    default:
        return check_list(bytes);
    }
    REQUIRE(writer_end(&again) == 0 && span_equal(writer_span(&again), bytes));
    return 0;
}

void fuzz_prepare(void)
{
    static const uint8_t names[2 * NAME_HASH_BYTES] = "names";
    struct history_summary summary = {1, 2, 3, 4, true, {.start = 5, SCHEDULE_RULES_MAX - 2}};
    struct writer out = scratch_writer(SNAPSHOT_VALUE_BYTES_MAX);

    for (enum snapshot_kind kind = 0; kind <= SNAPSHOT_TEMPORARY; kind++) {
        snapshot_encode(&out, &(struct snapshot){1 + kind, "name", kind, 2, 3, 4, 5, true});
        if (kind == SNAPSHOT_MANUAL)
            end_part(&out);
    }
    seed_kind(LIST, writer_span(&out));
    out.size = 0;
    snapshot_order_encode(&out, &(struct snapshot_order){"2031-05-30T170000Z", SNAPSHOT_MANUAL, 1});
    seed_kind(ORDER, writer_span(&out));
    out.size = 0;
    changes_encode(&out, &(struct changes){1, true, true, span_of(names, sizeof names)});
    seed_kind(CHANGES, writer_span(&out));
    for (unsigned i = 0; i < summary.schedule.count; i++)
        summary.schedule.rules[i] = (struct rule){60 << i, 3600 << i, i % 3 * time(NULL)};
    out.size = 0;
    schedule_encode(&out, &summary.schedule);
    seed_kind(SCHEDULE, writer_span(&out));
    out.size = 0;
    summary.schedule.count = 1;
    history_summary_encode(&out, &summary);
    seed_kind(SUMMARY, writer_span(&out));
    seed_kind(NUMBER, span_of_text("00000123456789ab.rest"));
    seed_kind(TEXT, span_of_text(SCHEDULE_DEFAULT " 1s:1000S,2w:366d,1m:1m,2m:2m,3m:3m"));
    seed_kind(TEXT, span_of_text("default"));
}

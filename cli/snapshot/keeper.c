#include "cli/snapshot/keeper.h"

#include "cli/output.h"
#include "common/text.h"

#include <string.h>
#include <sys/param.h>

static const char *const kinds[] = {
    [SNAPSHOT_SCHEDULED] = "scheduled",
    [SNAPSHOT_MANUAL] = "manual",
    [SNAPSHOT_TEMPORARY] = "temporary",
};

int keeper_explain(int result, struct fault *fault)
{
    if (result != -EIO && result != -EBADMSG)
        return result;
    return FAIL(
        fault, FAULT_INTEGRITY,
        "the server cannot read the volume's snapshots; have its administrator see its log");
}

int keeper_summary(const struct keeper *keeper, struct history_summary *out, struct fault *fault)
{
    uint8_t bytes[SNAPSHOT_VALUE_BYTES_MAX];
    struct writer value = writer_of(bytes, sizeof bytes);

    return keeper_explain(keeper->get(keeper, NULL, &value, fault)
                              ?: history_summary_decode(writer_span(&value), out),
                          fault);
}

int keeper_list(const struct keeper *keeper, struct snapshot_list *out, struct fault *fault)
{
    uint8_t bytes[SNAPSHOT_VALUE_BYTES_MAX];

    for (bool more = true; more;) {
        struct writer value = writer_of(bytes, sizeof bytes);
        const int64_t after = snapshot_list_last(out);

        TRY(keeper_explain(keeper->get(keeper, &after, &value, fault)
                               ?: snapshot_list_add(out, writer_span(&value)),
                           fault));
        more = !snapshot_list_has_room(writer_span(&value));
    }
    return 0;
}

int keeper_check_name(const char *name, struct fault *fault)
{
    if (snapshot_name_is_valid(name))
        return 0;
    return FAIL(fault, FAULT_USAGE,
                "'%.100s' cannot be a snapshot's name; use " SNAPSHOT_NAME_EXPECTED, name);
}

int keeper_find(const struct keeper *keeper, const char *name, struct snapshot *out,
                struct fault *fault)
{
    SCOPED(snapshot_list_clear) struct snapshot_list list = {0};

    TRY(keeper_check_name(name, fault));
    TRY(keeper_list(keeper, &list, fault));
    const struct snapshot *found = snapshot_list_find(&list, name);

    if (!found)
        return FAIL(fault, FAULT_OTHER, "the volume has no snapshot '%s'; see '%s'", name,
                    keeper->list_command);
    *out = *found;
    return 0;
}

static json_t *json_of_time(int64_t time)
{
    return time ? json_integer(time) : json_null();
}

static json_t *json_of_snapshot(const struct snapshot *snapshot)
{
    return json_pack("{ss sI so sI ss so sb}", "name", snapshot->name, "time",
                     (json_int_t)snapshot->time, "keep_until",
                     json_of_time(snapshot_keep_until(snapshot)), "bytes",
                     (json_int_t)snapshot->bytes, "kind", kinds[snapshot->kind], "ends",
                     json_of_time(snapshot->ends), "readable", !snapshot->is_foreign);
}

static int print_json(json_t *value)
{
    if (!value)
        return -ENOMEM;
    output_print_json(value);
    json_decref(value);
    return 0;
}

int keeper_print_json(const struct snapshot *snapshot)
{
    return print_json(json_of_snapshot(snapshot));
}

static void print_table(const struct snapshot_list *list)
{
    const struct snapshot *end = list->items + list->count;
    int width = sizeof "NAME" - 1;

    for (const struct snapshot *each = list->items; each < end; each++)
        width = MAX(width, (int)strlen(each->name));
    printf("%-*s  %-25s  %10s  HELD UNTIL\n", width, "NAME", "TAKEN", "SIZE");
    for (const struct snapshot *each = list->items; each < end; each++)
        printf("%-*s  %-25s  %10s  %s%s\n", width, each->name, text_of_time(each->time).text,
               text_of_size(each->bytes).text,
               snapshot_keep_until(each) ? text_of_time(each->ends).text
               : each->ends              ? "not held; a command is using it"
                                         : "not held; stays until it is deleted",
               each->is_foreign ? " (under keys that a rollback has undone)" : "");
}

int keeper_print_snapshots(const struct snapshot_list *list, bool as_json)
{
    AUTO(json_decref) json_t *all = json_array();

    if (!as_json) {
        print_table(list);
        return 0;
    }
    for (size_t i = 0; i < list->count; i++)
        if (json_array_append_new(all, json_of_snapshot(&list->items[i])))
            return -ENOMEM;
    return print_json(json_pack("{sO}", "snapshots", all));
}

int keeper_print_list(const struct keeper *keeper, bool as_json, struct fault *fault)
{
    SCOPED(snapshot_list_clear) struct snapshot_list list = {0};

    TRY(keeper_list(keeper, &list, fault));
    return keeper_print_snapshots(&list, as_json);
}

static bool is_first_to_end_then(const struct schedule *schedule, unsigned place)
{
    for (unsigned i = 0; i < place; i++)
        if (schedule->rules[i].ends == schedule->rules[place].ends)
            return false;
    return schedule->rules[place].ends;
}

int keeper_print_schedule(const struct keeper *keeper, bool as_json, struct fault *fault)
{
    AUTO(json_decref) json_t *ending = json_array();
    struct history_summary summary = {0};
    char lasting[SCHEDULE_TEXT_BYTES];
    char text[SCHEDULE_TEXT_BYTES];

    TRY(keeper_summary(keeper, &summary, fault));
    schedule_spell(&summary.schedule, 0, lasting);
    if (!as_json)
        puts(lasting);
    for (unsigned i = 0; i < summary.schedule.count; i++) {
        const int64_t ends = summary.schedule.rules[i].ends;

        if (!is_first_to_end_then(&summary.schedule, i))
            continue;
        schedule_spell(&summary.schedule, ends, text);
        if (!as_json)
            printf("%s goes on until %s, unless the server's administrator ends it\n", text,
                   text_of_time(ends).text);
        if (json_array_append_new(ending,
                                  json_pack("{sssI}", "schedule", text, "until", (json_int_t)ends)))
            return -ENOMEM;
    }
    return as_json ? print_json(json_pack("{sssO}", "schedule", lasting, "ending", ending)) : 0;
}

/* rtnfs snapshot: takes, lists and deletes a volume's snapshots, and sets their schedule. */
#include "cli/snapshot/snapshot.h"

#include "cli/acl/words.h"
#include "cli/command.h"
#include "cli/options.h"
#include "cli/snapshot/mounted.h"
#include "client-module/daemon/unmount.h"
#include "common/text.h"

#include <string.h>
#include <sys/param.h>

bool snapshot_tell_of_old(FILE *to, const json_t *reply)
{
    const json_t *snapshots = json_object_get(reply, "snapshots");
    bool one_stays = false;
    json_int_t last = 0;

    if (!json_array_size(snapshots))
        return false;
    (void)fputs("these snapshots still hold the old ciphertext:\n", to);
    for (size_t i = 0; i < json_array_size(snapshots); i++) {
        const json_t *each = json_array_get(snapshots, i);
        const json_int_t ends = json_integer_value(json_object_get(each, "ends"));

        (void)fprintf(to, "  %s: until %s\n", json_string_value(json_object_get(each, "name")),
                      ends ? text_of_time(ends).text : "it is deleted");
        one_stays |= !ends;
        last = MAX(last, ends);
    }
    if (!one_stays)
        (void)fprintf(to, "the last of them ends at %s\n", text_of_time(last).text);
    return true;
}

static int read_keep(const char *text, struct snapshot_order *order, struct fault *fault)
{
    const int64_t now = time(NULL);
    int64_t until;

    TRY(words_time(text, now, &until, fault));
    if (until - now > HOLD_SECONDS_MAX)
        return FAIL(
            fault, FAULT_USAGE,
            "%.100s is past the limit of 366 days for a hold; give less, or take a snapshot "
            "with no hold, which stays until it is deleted",
            text);
    order->keep_seconds = until - now;
    return 0;
}

static int read_name(const char *name, struct snapshot_order *order, struct fault *fault)
{
    TRY(keeper_check_name(name, fault));
    if (snapshot_name_is_time(name))
        return FAIL(fault, FAULT_USAGE,
                    "only scheduled snapshots have names like '%s'; put a word in front", name);
    return text_format(order->name, sizeof order->name, "%s", name);
}

static int make_up_name(const struct mounted *mounted, struct snapshot_order *order,
                        struct fault *fault)
{
    SCOPED(snapshot_list_clear) struct snapshot_list list = {0};
    char stamp[SNAPSHOT_NAME_BYTES];
    unsigned count = 0;

    TRY(keeper_list(&mounted->keeper, &list, fault));
    snapshot_name_of_time(time(NULL), stamp);
    do {
        TRY(text_format(order->name, sizeof order->name, "manual-%s%s%.0u", stamp, count ? "-" : "",
                        count));
        count++;
    } while (snapshot_list_find(&list, order->name));
    return 0;
}

static int command_create(int argc, char **argv, struct fault *fault)
{
    struct snapshot_order order = {.kind = SNAPSHOT_MANUAL};
    const char *arguments[2] = {0};
    const char *keep = NULL;
    bool as_json = false;
    const struct option_spec specs[] = {
        {"keep", .value = "TIME", .text = &keep,
         .help = "hold it until then, such as 30d or 2031-05-30T17:00Z, and then let it go"},
        OPTION_JSON(&as_json),
        {0},
    };
    const struct usage usage = {
        .command = "snapshot create",
        .arguments = "MNT [NAME]",
        .summary = "Takes a snapshot of the volume at MNT, and prints its name.",
        .options = specs,
        .details =
            "With --keep no client can delete it before its time. Without, it stays until you\n"
            "or an admin delete it. The server sees its name.",
    };
    struct snapshot snapshot = {0};
    struct mounted mounted;

    TRY(options_parse(&usage, argc, argv, arguments, fault));
    TRY(keep ? read_keep(keep, &order, fault) : 0);
    TRY(arguments[1] ? read_name(arguments[1], &order, fault) : 0);
    TRY(mounted_find(arguments[0], &mounted, fault));
    TRY(arguments[1] ? 0 : make_up_name(&mounted, &order, fault));
    TRY(mounted_take(&mounted, &order, fault));
    if (as_json)
        return keeper_find(&mounted.keeper, order.name, &snapshot, fault)
                   ?: keeper_print_json(&snapshot);
    puts(order.name);
    return 0;
}

static int command_list(int argc, char **argv, struct fault *fault)
{
    bool as_json = false;
    const struct option_spec specs[] = {
        OPTION_JSON(&as_json),
        {0},
    };
    const struct usage usage = {
        .command = "snapshot list",
        .arguments = "MNT",
        .summary = "Lists the snapshots of the volume at MNT, the oldest first.",
        .options = specs,
        .details =
            "A snapshot's size is that of what was replaced or deleted after it, and before the\n"
            "next one. Each is a folder in MNT/.snapshots.",
    };
    struct mounted mounted;
    const char *path;

    TRY(options_parse(&usage, argc, argv, &path, fault));
    TRY(mounted_find(path, &mounted, fault));
    return keeper_print_list(&mounted.keeper, as_json, fault);
}

static int command_delete(int argc, char **argv, struct fault *fault)
{
    const struct usage usage = {
        .command = "snapshot delete",
        .arguments = "MNT NAME",
        .summary = "Deletes a snapshot that is not held. Its room comes back in the background.",
    };
    const char *arguments[2];
    struct mounted mounted;

    TRY(options_parse(&usage, argc, argv, arguments, fault));
    TRY(mounted_find(arguments[0], &mounted, fault));
    return mounted_delete(&mounted, arguments[1], fault);
}

static int keep_longer(const struct mounted *mounted, const struct snapshot_order *order,
                       struct fault *fault)
{
    uint8_t bytes[SNAPSHOT_BYTES_MAX];
    struct writer value = writer_of(bytes, sizeof bytes);

    snapshot_order_encode(&value, order);
    const int result = mounted_set(mounted, KEY_HOLD, writer_span(&value), fault);

    if (result == -EACCES)
        return FAIL(
            fault, FAULT_DENIED,
            "only a member or an editor may lengthen a hold, and only its maker or an admin "
            "may hold a snapshot that has no end; ask one of them");
    if (result == -EMLINK)
        return FAIL(fault, FAULT_DENIED,
                    "the volume has reached the limit of %d scheduled snapshots that are kept "
                    "longer; ask the server's administrator to delete some",
                    SNAPSHOTS_KEPT_MAX);
    return mounted_explain("keep the snapshot", result, fault);
}

static int command_keep(int argc, char **argv, struct fault *fault)
{
    const struct usage usage = {
        .command = "snapshot keep",
        .arguments = "MNT NAME TIME",
        .summary = "Holds a snapshot at least until TIME, such as 30d or 2031-05-30T17:00Z.",
        .details =
            "No client can shorten a hold. The snapshot goes by itself when that ends, even\n"
            "if it had no end before.",
    };
    struct snapshot_order order = {.kind = SNAPSHOT_MANUAL};
    const char *arguments[3];
    struct snapshot snapshot;
    struct mounted mounted;

    TRY(options_parse(&usage, argc, argv, arguments, fault));
    TRY(read_keep(arguments[2], &order, fault));
    TRY(mounted_find(arguments[0], &mounted, fault));
    TRY(keeper_find(&mounted.keeper, arguments[1], &snapshot, fault));
    if (snapshot.kind == SNAPSHOT_TEMPORARY)
        return FAIL(fault, FAULT_OTHER,
                    "snapshot '%s' ends with the command that uses it; take one with 'rtnfs "
                    "snapshot create --keep'",
                    snapshot.name);
    memcpy(order.name, snapshot.name, sizeof order.name);
    TRY(keep_longer(&mounted, &order, fault));
    TRY(keeper_find(&mounted.keeper, order.name, &snapshot, fault));
    printf("Snapshot %s is held until %s.\n", snapshot.name, text_of_time(snapshot.ends).text);
    return 0;
}

static int set_schedule(const struct mounted *mounted, const struct schedule *schedule,
                        struct fault *fault)
{
    uint8_t bytes[SCHEDULE_BYTES_MAX];
    struct writer value = writer_of(bytes, sizeof bytes);

    schedule_encode(&value, schedule);
    TRY(unmount_sync(&mounted->mount, fault));
    const int result = mounted_set(mounted, KEY_SCHEDULE, writer_span(&value), fault);

    if (result == -EACCES)
        return FAIL(
            fault, FAULT_DENIED,
            "only an admin of the volume may change its schedule; 'rtnfs key list' names them");
    if (result == -EMLINK)
        return FAIL(fault, FAULT_DENIED,
                    "with those that are still ending, the schedule would pass the limit of %d "
                    "rules; wait for some to end",
                    SCHEDULE_RULES_MAX);
    return mounted_explain("change the schedule", result, fault);
}

static int command_policy(int argc, char **argv, struct fault *fault)
{
    bool as_json = false;
    const struct option_spec specs[] = {
        OPTION_JSON(&as_json),
        {0},
    };
    const struct usage usage = {
        .command = "snapshot policy",
        .arguments = "MNT [RULES]",
        .summary =
            "Shows when the server takes snapshots of the volume, or lets an admin change that.",
        .options = specs,
        .details =
            SCHEDULE_HELP " A rule that you drop or\n"
                          "loosen goes on for as long as the old schedule keeps any snapshot.",
    };
    const char *arguments[2] = {0};
    struct schedule schedule;
    struct mounted mounted;

    TRY(options_parse(&usage, argc, argv, arguments, fault));
    TRY(arguments[1] ? schedule_parse(arguments[1], &schedule, fault) : 0);
    TRY(mounted_find(arguments[0], &mounted, fault));
    TRY(arguments[1] ? set_schedule(&mounted, &schedule, fault) : 0);
    return keeper_print_schedule(&mounted.keeper, as_json, fault);
}

int command_snapshot(int argc, char **argv, struct fault *fault)
{
    static const struct command commands[] = {
        {"create", "take one now", command_create},
        {"list", "list them, with their holds and sizes", command_list},
        {"keep", "hold one for longer", command_keep},
        {"delete", "delete one that is not held", command_delete},
        {"diff", "list what has changed since one", snapshot_command_diff},
        {"policy", "show or change their schedule", command_policy},
        {0},
    };

    return options_dispatch("rtnfs snapshot", commands, argc, argv, fault);
}

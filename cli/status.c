/* rtnfs status: what a mount's daemon says of itself. */
#include "cli/command.h"
#include "cli/options.h"
#include "cli/output.h"
#include "client-module/daemon/control.h"
#include "client-module/volume/alarms.h"
#include "common/clock.h"
#include "common/text.h"

#include <stdio.h>
#include <string.h>
#include <time.h>

static const struct row {
    const char *key;
    const char *title;
    bool is_time;
} rows[] = {
    {"mount_point", .title = "Mount point"},
    {"share", .title = "Share"},
    {"volume_id", .title = "Volume id"},
    {"security", .title = "Security"},
    {"compression", .title = "Compression"},
    {"principal", .title = "Principal"},
    {"role", .title = "Role"},
    {"role_until", .title = "Role ends", .is_time = true},
    {"key_awaits_admin", .title = "Key awaits admin"},
    {"ticket_expiry", .title = "Ticket expires", .is_time = true},
    {"ticket_cache", .title = "Ticket cache"},
    {"health", .title = "Health"},
    {"lock_state", .title = "Keys"},
    {"connected", .title = "Connected"},
    {"offline", .title = "Offline"},
    {"silent_seconds", .title = "Silent seconds"},
    {"connections", .title = "Connections"},
    {"reconnects", .title = "Reconnects"},
    {"unwritten_bytes", .title = "Unwritten bytes"},
    {"write_behind", .title = "Write-behind"},
    {"spooled_operations", .title = "In the spool"},
    {"held_operations", .title = "Of those, held"},
    {"offline_operations", .title = "Done offline"},
    {"damaged_spools", .title = "Damaged spools"},
    {"open_files", .title = "Open files"},
    {"calls", .title = "Calls"},
    {"bytes_sent", .title = "Bytes sent"},
    {"bytes_received", .title = "Bytes received"},
    {"last_error", .title = "Last error"},
    {"pid", .title = "Process"},
    {"log", .title = "Log"},
    {"ledger", .title = "Ledger"},
    {"ledger_error", .title = "Ledger error"},
    {"head", .title = "Head"},
    {"alarm_count", .title = "Alarms"},
};

static void print_row(const struct row *row, const json_t *value)
{
    char text[4 * PATH_MAX] = "none";

    if (json_is_string(value))
        text_escape(json_string_value(value), text, sizeof text);
    else if (json_is_boolean(value))
        (void)snprintf(text, sizeof text, "%s", json_is_true(value) ? "yes" : "no");
    else if (json_is_integer(value) && row->is_time)
        (void)snprintf(text, sizeof text, "%s", text_of_time(json_integer_value(value)).text);
    else if (json_is_integer(value))
        (void)snprintf(text, sizeof text, "%lld", json_integer_value(value));
    printf("%-16s %s\n", row->title, text);
}

static void print_alarm(json_t *alarm)
{
    char line[2 * ALARM_PATH_BYTES];
    char escaped[4 * sizeof line];
    const char *kind;
    const char *path;
    const char *reason;

    if (json_unpack(alarm, "{ssssss}", "kind", &kind, "path", &path, "reason", &reason) < 0)
        return;
    (void)snprintf(line, sizeof line, "%-14s %s: %s", kind, path, reason);
    text_escape(line, escaped, sizeof escaped);
    printf("  %s\n", escaped);
}

static void print_machine(const json_t *machine)
{
    const json_int_t seconds = json_integer_value(json_object_get(machine, "seconds_ago"));
    static const struct {
        json_int_t seconds;
        const char *name;
    } units[] = {{86400, "days"}, {3600, "hours"}, {60, "minutes"}, {1, "seconds"}};
    size_t unit = 0;

    while (unit + 1 < COUNT_OF(units) && seconds < 2 * units[unit].seconds)
        unit++;
    (void)fputs("  ", stdout);
    output_print_name(json_object_get(machine, "slot"));
    printf(" on %.8s: last heard from %lld %s ago\n",
           json_string_value(json_object_get(machine, "machine")) ?: "",
           seconds / units[unit].seconds, units[unit].name);
}

static void print_conflict(const json_t *conflict)
{
    static const char *const meanings[][2] = {
        {"kept_both", "another client's version has this name; yours is "},
        {"not_removed", "not removed, since another client had changed it"},
        {"not_moved",
         "not renamed or linked, since another client had changed, moved or removed it"},
        {"remade", "made again, since another client had removed it"},
    };
    const char *kind = json_string_value(json_object_get(conflict, "kind"));
    const json_t *kept_as = json_object_get(conflict, "kept_as");
    size_t i = 0;

    while (kind && i < COUNT_OF(meanings) && strcmp(kind, meanings[i][0]) != 0)
        i++;
    if (!kind || i == COUNT_OF(meanings)) {
        puts("  one that only an unlocked mount can show");
        return;
    }
    (void)fputs("  ", stdout);
    output_print_name(json_object_get(conflict, "path"));
    printf(": %s%s", meanings[i][1], i && json_is_string(kept_as) ? ", as " : "");
    if (json_is_string(kept_as))
        output_print_name(kept_as);
    putchar('\n');
}

static void print_snapshots(const json_t *snapshots)
{
    const json_int_t last_end = json_integer_value(json_object_get(snapshots, "last_end"));

    if (!json_is_object(snapshots))
        return;
    print_row(&(struct row){.title = "Schedule"}, json_object_get(snapshots, "schedule"));
    printf("%-16s ", "Snapshots");
    if (json_is_true(json_object_get(snapshots, "damaged"))) {
        puts("damaged, and none is taken; tell the server's administrator");
        return;
    }
    printf("%lld, which hold %s", json_integer_value(json_object_get(snapshots, "count")),
           text_of_size(json_integer_value(json_object_get(snapshots, "bytes"))).text);
    if (last_end)
        printf("; they end from %s to %s",
               text_of_time(json_integer_value(json_object_get(snapshots, "first_end"))).text,
               text_of_time(last_end).text);
    putchar('\n');
}

static struct short_text size_in(const json_t *object, const char *key)
{
    return text_of_size(json_integer_value(json_object_get(object, key)));
}

static void print_cache(const json_t *status)
{
    const json_t *cache = json_object_get(status, "disk_cache");
    const json_t *pins = json_object_get(status, "pins");

    if (!json_is_object(cache))
        return;
    printf("%-16s %s of %s; %s read from it, and %s from the server\n", "Disk cache",
           size_in(cache, "bytes").text, size_in(cache, "limit").text,
           size_in(cache, "hit_bytes").text, size_in(cache, "miss_bytes").text);
    for (size_t i = 0; i < json_array_size(pins); i++)
        print_row(&(struct row){.title = "Pinned"}, json_array_get(pins, i));
    if (!json_array_size(pins))
        return;
    print_row(&(struct row){.title = "Pins current"}, json_object_get(status, "pins_current"));
    print_row(&(struct row){.title = "Pin error"}, json_object_get(status, "pin_error"));
}

/* Returns how many items it has added. */
static int ask_conflicts(const struct mount_entry *mount, const char *what, json_t *list,
                         struct fault *fault)
{
    AUTO(json_decref) json_t *reply = NULL;
    char request[64];

    (void)snprintf(request, sizeof request, CONTROL_CONFLICTS "%s", what);
    TRY(control_ask(mount, request, CONTROL_PATIENCE_MS, &reply, fault));
    const int error = (int)json_integer_value(json_object_get(reply, "errno"));
    json_t *items = json_object_get(reply, "items");

    if (error)
        return FAIL(fault, FAULT_OTHER,
                    "cannot use the list of conflicts: %s; check the disk of $XDG_STATE_HOME",
                    strerror(error));
    return json_array_extend(list, items) ? -ENOMEM : (int)json_array_size(items);
}

static int add_conflicts(const struct mount_entry *mount, json_t *status, bool clears,
                         struct fault *fault)
{
    const size_t count = json_integer_value(json_object_get(status, "conflict_count"));
    json_t *list = json_array();

    if (json_object_set_new(status, "conflicts", list))
        return -ENOMEM;
    for (int added = 1; added && json_array_size(list) < count;) {
        char skipped[24];

        (void)snprintf(skipped, sizeof skipped, "%zu", json_array_size(list));
        added = ask_conflicts(mount, skipped, list, fault);
        TRY(added);
    }
    return clears && count ? ask_conflicts(mount, CONTROL_CLEAR, list, fault) : 0;
}

int command_status(int argc, char **argv, struct fault *fault)
{
    AUTO(json_decref) json_t *status = NULL;
    struct mount_entry mount;
    const char *path;
    bool as_json = false;
    bool clears = false;
    const struct option_spec specs[] = {
        OPTION_JSON(&as_json),
        {"clear-conflicts", .flag = &clears, .help = "list the conflicts for the last time"},
        {0},
    };
    const struct usage usage = {
        .command = "status",
        .arguments = "MNT",
        .summary = "Shows the state of the mount at MNT. It answers even while the server is away.",
        .options = specs,
    };

    TRY(options_parse(&usage, argc, argv, &path, fault));
    TRY(mount_table_find_own(path, &mount, fault));
    TRY(control_status(&mount, &status, fault));
    TRY(add_conflicts(&mount, status, clears, fault));
    if (as_json) {
        json_dumpf(status, stdout, JSON_INDENT(2));
        putchar('\n');
        return 0;
    }
    for (size_t i = 0; i < COUNT_OF(rows); i++)
        print_row(&rows[i], json_object_get(status, rows[i].key));
    for (size_t i = 0; i < json_array_size(json_object_get(status, "alarms")); i++)
        print_alarm(json_array_get(json_object_get(status, "alarms"), i));
    print_cache(status);
    print_snapshots(json_object_get(status, "snapshots"));
    print_row(&(struct row){.title = "Other machines"}, json_object_get(status, "machine_count"));
    for (size_t i = 0; i < json_array_size(json_object_get(status, "machines")); i++)
        print_machine(json_array_get(json_object_get(status, "machines"), i));
    print_row(&(struct row){.title = "Conflicts"}, json_object_get(status, "conflict_count"));
    for (size_t i = 0; i < json_array_size(json_object_get(status, "conflicts")); i++)
        print_conflict(json_array_get(json_object_get(status, "conflicts"), i));
    return 0;
}

/* rtnfs status: what a mount's daemon says of itself. */
#include "cli/command.h"
#include "cli/options.h"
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
    {"principal", .title = "Principal"},
    {"ticket_expiry", .title = "Ticket expires", .is_time = true},
    {"ticket_cache", .title = "Ticket cache"},
    {"health", .title = "Health"},
    {"lock_state", .title = "Keys"},
    {"connected", .title = "Connected"},
    {"silent_seconds", .title = "Silent seconds"},
    {"reconnects", .title = "Reconnects"},
    {"unwritten_bytes", .title = "Unwritten bytes"},
    {"open_files", .title = "Open files"},
    {"calls", .title = "Calls"},
    {"bytes_sent", .title = "Bytes sent"},
    {"bytes_received", .title = "Bytes received"},
    {"last_error", .title = "Last error"},
    {"pid", .title = "Process"},
    {"log", .title = "Log"},
    {"ledger", .title = "Ledger"},
    {"ledger_error", .title = "Ledger error"},
    {"alarm_count", .title = "Alarms"},
};

static void print_row(const struct row *row, const json_t *value)
{
    char text[4 * PATH_MAX] = "none";
    time_t number = json_integer_value(value);
    struct tm local;

    if (json_is_string(value))
        text_escape(json_string_value(value), text, sizeof text);
    else if (json_is_boolean(value))
        (void)snprintf(text, sizeof text, "%s", json_is_true(value) ? "yes" : "no");
    else if (json_is_integer(value) && row->is_time && localtime_r(&number, &local))
        (void)strftime(text, sizeof text, "%F %T %z", &local);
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

int command_status(int argc, char **argv, struct fault *fault)
{
    AUTO(json_decref) json_t *status = NULL;
    struct mount_entry mount;
    const char *path;
    bool as_json = false;
    const struct option_spec specs[] = {
        {"json", .flag = &as_json, .help = "print one JSON object"},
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
    if (as_json) {
        json_dumpf(status, stdout, JSON_INDENT(2));
        putchar('\n');
        return 0;
    }
    for (size_t i = 0; i < COUNT_OF(rows); i++)
        print_row(&rows[i], json_object_get(status, rows[i].key));
    for (size_t i = 0; i < json_array_size(json_object_get(status, "alarms")); i++)
        print_alarm(json_array_get(json_object_get(status, "alarms"), i));
    return 0;
}

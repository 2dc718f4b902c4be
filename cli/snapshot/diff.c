/* rtnfs snapshot diff: lists what has changed since a snapshot. */
#include "cli/snapshot/snapshot.h"

#include "cli/options.h"
#include "cli/output.h"
#include "cli/snapshot/mounted.h"
#include "cli/task_ask.h"
#include "cli/verify_report.h"
#include "client-module/daemon/unmount.h"
#include "common/text.h"
#include "tools/diff/diff.h"
#include "tools/verify/wording.h"

#include <string.h>

static const char *const kinds[DIFF_KINDS] = {
    [DIFF_REMOVED] = "removed",       [DIFF_ADDED] = "added",   [DIFF_RENAMED] = "renamed",
    [DIFF_MODIFIED] = "modified",     [DIFF_DENIED] = "denied", [DIFF_DAMAGED] = "damaged",
    [DIFF_ATTRIBUTES] = "attributes",
};

static enum diff_kind kind_of(const json_t *item)
{
    return json_integer_value(json_object_get(item, "kind")) % DIFF_KINDS;
}

static bool is_directory(const json_t *item)
{
    return json_is_true(json_object_get(item, "directory"));
}

static int compare_items(const json_t *a, const json_t *b)
{
    return strcmp(json_string_value(json_object_get(a, "path")),
                  json_string_value(json_object_get(b, "path")))
               ?: (int)kind_of(a) - (int)kind_of(b);
}

/* As when a file is saved by rename. */
static bool is_replacement(const json_t *item, const json_t *next)
{
    return next && kind_of(item) == DIFF_REMOVED && kind_of(next) == DIFF_ADDED &&
           is_directory(item) == is_directory(next) &&
           json_equal(json_object_get(item, "path"), json_object_get(next, "path"));
}

/* Leaves *out NULL if the item has none. */
static int read_path(const json_t *item, const char *key, char **out)
{
    const char *digits = json_string_value(json_object_get(item, key));

    if (!digits)
        return 0;
    *out = calloc(strlen(digits) / 2 + 1, 1);
    return *out ? text_unhex(digits, *out, strlen(digits) / 2) : -ENOMEM;
}

/* With no list, it prints a line. */
static int show(const json_t *item, enum diff_kind kind, json_t *list)
{
    AUTO_FREE char *path = NULL;
    AUTO_FREE char *from = NULL;

    TRY(read_path(item, "path", &path));
    TRY(path ? read_path(item, "from", &from) : -EBADMSG);
    if (list) {
        json_t *change = json_pack("{sssb}", "kind", kinds[kind], "directory", is_directory(item));

        return json_array_append_new(list, change) ? -ENOMEM : report_set_path(change, "path", "path_hex", path) ?: report_set_path(change, "from", "from_hex", from);
    }
    AUTO_FREE char *shown = wording_escape(path);
    AUTO_FREE char *shown_from = wording_escape(from ?: "");

    if (!shown || !shown_from)
        return -ENOMEM;
    printf("%-10s %s%s%s%s\n", kinds[kind], shown_from, from ? " -> " : "", shown,
           is_directory(item) && path[1] ? "/" : "");
    return 0;
}

static int show_all(json_t *items, bool as_json, struct fault *fault)
{
    AUTO(json_decref) json_t *report = json_pack("{s[]}", "changes");
    size_t counts[DIFF_KINDS] = {0};

    TRY(report ? output_sort(items, compare_items) : -ENOMEM);
    for (size_t i = 0; i < json_array_size(items); i++) {
        const json_t *item = json_array_get(items, i);
        const bool is_replaced = is_replacement(item, json_array_get(items, i + 1));

        i += is_replaced;
        counts[kind_of(item)]++;

        TRY(show(item, is_replaced ? DIFF_MODIFIED : kind_of(item),
                 as_json ? json_object_get(report, "changes") : NULL));
    }
    if (as_json)
        output_print_json(report);
    if (counts[DIFF_DAMAGED])
        return FAIL(fault, FAULT_INTEGRITY,
                    "what is listed as damaged could not be compared; run 'rtnfs verify', with and "
                    "without --snapshot");
    if (counts[DIFF_DENIED])
        return FAIL(
            fault, FAULT_DENIED,
            "what is listed as denied is closed to you, and may have changed; ask its owner");
    return 0;
}

int snapshot_command_diff(int argc, char **argv, struct fault *fault)
{
    bool as_json = false;
    bool compares_all = false;
    const struct option_spec specs[] = {
        {"all", .flag = &compares_all,
         .help = "look at every file, and not only where the server says"},
        OPTION_JSON(&as_json),
        {0},
    };
    const struct usage usage = {
        .command = "snapshot diff",
        .arguments = "MNT NAME [LATER]",
        .summary =
            "Lists what has changed from the snapshot NAME to the snapshot LATER, or to now.",
        .options = specs,
    };
    struct snapshot later = {.number = INT64_MAX};
    AUTO(json_decref) json_t *reply = NULL;
    const char *arguments[3] = {0};
    struct snapshot earlier;
    struct mounted mounted;

    TRY(options_parse(&usage, argc, argv, arguments, fault));
    TRY(mounted_find(arguments[0], &mounted, fault));
    TRY(keeper_find(&mounted.keeper, arguments[1], &earlier, fault));
    TRY(arguments[2] ? keeper_find(&mounted.keeper, arguments[2], &later, fault)
                     : unmount_sync(&mounted.mount, fault));
    if (later.number < earlier.number)
        return FAIL(fault, FAULT_USAGE,
                    "snapshot '%s' was taken after '%s'; name the earlier one first", earlier.name,
                    later.name);
    AUTO(json_decref)
    json_t *request = json_pack("{ssssss*sb}", "task", "diff", "before", arguments[1], "after",
                                arguments[2], "all", compares_all);

    TRY(task_ask(&mounted.mount, request, &reply, fault));
    return show_all(json_object_get(reply, "items"), as_json, fault);
}

/* rtnfs who: names the people behind a file. */
#include "cli/command.h"
#include "cli/options.h"
#include "cli/output.h"
#include "client-module/daemon/task.h"
#include "client-module/volume/standing.h"

#include <stdio.h>
#include <string.h>
#include <sys/xattr.h>

static const struct {
    const char *key;
    const char *title;
} rows[] = {{"maker", "Made by"}, {"owner", "Owned by"}, {"last_writer", "Last written by"}};

static int ask(const char *path, json_t *report, struct fault *fault)
{
    uint8_t value[COUNT_OF(rows) * 256];
    const ssize_t size = lgetxattr(path, STANDING_WHO_XATTR, value, sizeof value);

    if (size < 0 && (errno == ENODATA || errno == ENOTSUP))
        return FAIL(fault, FAULT_OTHER,
                    "'%.500s' is not in a mounted volume; name something inside one", path);
    if (size < 0)
        return FAIL(fault, errno == EACCES ? FAULT_DENIED : FAULT_OTHER,
                    "cannot reach '%.500s': %s; check the path", path, strerror(errno));
    struct reader in = reader_of(span_of(value, size));

    for (size_t i = 0; i < COUNT_OF(rows); i++) {
        char principal[256];

        TRY(reader_name(&in, principal));
        if (json_object_set_new(report, rows[i].key,
                                *principal ? task_text(principal) : json_null()))
            return -ENOMEM;
    }
    return 0;
}

static void print_report(const json_t *report)
{
    for (size_t i = 0; i < COUNT_OF(rows); i++)
        printf("%-16s %s\n", rows[i].title,
               json_string_value(json_object_get(report, rows[i].key)) ?: "unknown");
}

int command_who(int argc, char **argv, struct fault *fault)
{
    AUTO(json_decref) json_t *report = json_object();
    const char *path;
    bool as_json = false;
    const struct option_spec specs[] = {
        OPTION_JSON(&as_json),
        {0},
    };
    const struct usage usage = {
        .command = "who",
        .arguments = "PATH",
        .summary = "Says who made a file or folder in a mount, and who last changed it.",
        .options = specs,
        .details =
            "The server vouches for both. It cannot tell 'rtnfs rekey' from a write. A symbolic\n"
            "link is not followed.",
    };

    TRY(options_parse(&usage, argc, argv, &path, fault));
    TRY(ask(path, report, fault));
    (as_json ? output_print_json : print_report)(report);
    return 0;
}

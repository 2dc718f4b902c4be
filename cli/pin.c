/* rtnfs pin and unpin: have a mount keep a tree on this machine. */
#include "cli/command.h"
#include "cli/options.h"
#include "cli/output.h"
#include "cli/task_ask.h"
#include "common/log.h"
#include "common/text.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* What has gone can still be unpinned. */
static int find_inside(const char *given, struct mount_entry *mount, char out[PATH_MAX],
                       struct fault *fault)
{
    AUTO_FREE char *real = realpath(given, NULL);
    struct mount_entry place;

    TRY(mount_table_look_up(real ?: given, &place, fault));
    const int found = mount_table_find_around(place.path, mount, fault);

    TRY(found);
    if (!found || mount->shows_part)
        return FAIL(
            fault, FAULT_OTHER,
            "'%.500s' is not inside a mount of a whole volume; 'findmnt -t fuse.rtnfs' lists them",
            given);
    const char *inside = place.path + strlen(mount->path);

    return text_format(out, PATH_MAX, "/%s", inside + (*inside == '/'));
}

static int ask(const char *task, const char *given, json_t **reply, struct fault *fault)
{
    struct mount_entry mount;
    char path[PATH_MAX];
    char digits[2 * PATH_MAX];

    TRY(find_inside(given, &mount, path, fault));
    text_hex((const uint8_t *)path, strlen(path), digits);
    AUTO(json_decref) json_t *request = json_pack("{ssss}", "task", task, "path", digits);

    return task_ask(&mount, request, reply, fault);
}

int command_pin(int argc, char **argv, struct fault *fault)
{
    AUTO(json_decref) json_t *reply = NULL;
    const char *path;
    bool as_json = false;
    const struct option_spec specs[] = {
        OPTION_JSON(&as_json),
        {0},
    };
    const struct usage usage = {
        .command = "pin",
        .arguments = "PATH",
        .summary = "Fetches a folder or file in a mount into the disk cache, and keeps it there "
                   "and current.",
        .options = specs,
        .details =
            "While the server is away it can be read and changed, and the volume can be mounted.",
    };

    TRY(options_parse(&usage, argc, argv, &path, fault));
    TRY(ask("pin", path, &reply, fault));
    const json_int_t left_out = json_integer_value(json_object_get(reply, "left_out"));

    json_object_del(reply, "items");
    json_object_del(reply, "done");
    if (as_json)
        output_print_json(reply);
    else
        printf("pinned %lld files and folders, %s\n",
               json_integer_value(json_object_get(reply, "objects")),
               text_of_size(json_integer_value(json_object_get(reply, "bytes"))).text);
    if (!json_is_true(json_object_get(reply, "writable")))
        log_warning("this mount can only read it offline; to change it too, mount without ro and "
                    "nowritebehind, and with XDG_STATE_HOME on a disk");
    if (left_out)
        log_warning("%lld of them cannot be opened offline, since they have block rules or you may "
                    "not read them",
                    left_out);
    return 0;
}

int command_unpin(int argc, char **argv, struct fault *fault)
{
    AUTO(json_decref) json_t *reply = NULL;
    const struct usage usage = {
        .command = "unpin",
        .arguments = "PATH",
        .summary = "Lets the disk cache evict what 'rtnfs pin PATH' has kept, and stops it working "
                   "offline.",
    };
    const char *path;

    TRY(options_parse(&usage, argc, argv, &path, fault));
    return ask("unpin", path, &reply, fault);
}

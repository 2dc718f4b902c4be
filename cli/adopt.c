/* rtnfs adopt: takes over what someone who has been removed leaves behind. */
#include "cli/command.h"
#include "cli/options.h"
#include "cli/output.h"
#include "cli/task_ask.h"

#include <stdio.h>

static void print_report(const json_t *report)
{
    const json_int_t left = json_integer_value(json_object_get(report, "groups_left"));

    fputs("the files and blocks of ", stdout);
    output_print_name(json_object_get(report, "leaver"));
    printf(" are yours, apart from what is sealed\ngroups that are now yours: %lld\n",
           json_integer_value(json_object_get(report, "groups")));
    if (left)
        printf("groups that stay theirs, since they may serve other volumes: %lld\n", left);
}

int command_adopt(int argc, char **argv, struct fault *fault)
{
    AUTO(json_decref) json_t *reply = NULL;
    struct mount_entry mount;
    const char *arguments[2];
    bool as_json = false;
    const struct option_spec specs[] = {
        OPTION_JSON(&as_json),
        {0},
    };
    const struct usage usage = {
        .command = "adopt",
        .arguments = "MNT USER",
        .summary = "Gives an admin the files, blocks and groups of someone who has been removed.",
        .options = specs,
        .details = "That includes what they kept private, but never their sealed ranges. The "
                   "server writes it to\nits audit log.",
    };

    TRY(options_parse(&usage, argc, argv, arguments, fault));
    TRY(mount_table_find_own(arguments[0], &mount, fault));
    AUTO(json_decref) json_t *request = json_pack("{ssss}", "task", "adopt", "user", arguments[1]);

    TRY(task_ask(&mount, request, &reply, fault));
    json_object_del(reply, "items");
    json_object_del(reply, "done");
    (as_json ? output_print_json : print_report)(reply);
    return 0;
}

/* rtnfs group: the groups that block ACLs name. They belong to the server, not to one volume. */
#include "cli/command.h"
#include "cli/options.h"
#include "cli/output.h"
#include "client-module/daemon/relay.h"

#include <stdio.h>

/* arguments are MNT, GROUP, and that many members. */
static int ask(const char *verb, const char **arguments, size_t count, json_t **reply,
               struct fault *fault)
{
    const char *group = arguments[1] + (*arguments[1] == '@');
    AUTO(json_decref)
    json_t *request = json_pack("{ss+sss[]}", "op", "group-", verb, "group", group, "members");
    struct mount_entry mount;

    for (size_t i = 0; i < count; i++)
        if (json_array_append_new(json_object_get(request, "members"),
                                  json_string(arguments[2 + i])))
            json_decref(TAKE(request));
    TRY(mount_table_find_own(arguments[0], &mount, fault));
    return relay_ask(&mount, request, reply, fault);
}

static int change(struct usage usage, size_t at_least, int argc, char **argv, struct fault *fault)
{
    AUTO_FREE const char **arguments = calloc(argc + 2, sizeof *arguments);
    AUTO(json_decref) json_t *reply = NULL;
    size_t count = 0;

    if (!arguments)
        return -ENOMEM;
    usage.more = &count;
    TRY(options_parse(&usage, argc, argv, arguments, fault));
    if (count < at_least)
        return FAIL(fault, FAULT_USAGE, "missing argument; use 'rtnfs %s %s'", usage.command,
                    usage.arguments);
    return ask(argv[0], arguments, count, &reply, fault);
}

static int group_create(int argc, char **argv, struct fault *fault)
{
    const struct usage usage = {
        "group create", "MNT GROUP [USER...]",
        .summary = "Makes a group that you manage. You are a member only if you name yourself."};

    return change(usage, 0, argc, argv, fault);
}

static int group_add(int argc, char **argv, struct fault *fault)
{
    const struct usage usage = {"group add", "MNT GROUP USER...",
                                .summary = "Adds users to a group that you manage."};

    return change(usage, 1, argc, argv, fault);
}

static int group_remove(int argc, char **argv, struct fault *fault)
{
    const struct usage usage = {"group remove", "MNT GROUP USER...",
                                .summary = "Takes users out of a group that you manage."};

    return change(usage, 1, argc, argv, fault);
}

static void print_line(const char *title, const json_t *name)
{
    fputs(title, stdout);
    output_print_name(name);
    putchar('\n');
}

static int group_show(int argc, char **argv, struct fault *fault)
{
    AUTO(json_decref) json_t *reply = NULL;
    const char *arguments[2];
    bool as_json = false;
    const struct option_spec specs[] = {
        OPTION_JSON(&as_json),
        {0},
    };
    const struct usage usage = {"group show", "MNT GROUP",
                                .summary = "Lists a group's manager and members.",
                                .options = specs};

    TRY(options_parse(&usage, argc, argv, arguments, fault));
    TRY(ask(argv[0], arguments, 0, &reply, fault));
    json_t *members = json_object_get(reply, "items");
    if (as_json) {
        json_object_set(reply, "members", members);
        json_object_del(reply, "items");
        output_print_json(reply);
        return 0;
    }
    print_line("manager ", json_object_get(reply, "manager"));
    for (size_t i = 0; i < json_array_size(members); i++)
        print_line("member  ", json_array_get(members, i));
    return 0;
}

int command_group(int argc, char **argv, struct fault *fault)
{
    static const struct command commands[] = {
        {"create", "make a group", group_create},
        {"add", "add users to it", group_add},
        {"remove", "take users out of it", group_remove},
        {"show", "list its manager and members", group_show},
        {0},
    };

    return options_dispatch("rtnfs group", commands, argc, argv, fault);
}

/* rtnfs share: the names that stand for a volume's address, profile and key. */
#include "cli/command.h"

#include "cli/keys/session.h"
#include "cli/output.h"
#include "cli/saved/folder.h"
#include "common/log.h"

#include <dirent.h>
#include <stdio.h>

static int command_add(int argc, char **argv, struct fault *fault)
{
    SCOPED(session_clear) struct session session = SESSION_START(session);
    const struct option_spec specs[] = {SESSION_OPTIONS(session), {0}};
    const struct usage usage = {
        .command = "share add",
        .arguments = "SHARE NAME",
        .summary = "Opens a volume, and saves how, so that NAME stands for it in every command.",
        .options = specs,
        .details = "It keeps a copy of the profile, and where the key is. Another saved share's\n"
                   "identity becomes this one's too, by a hard link.",
    };
    const char *arguments[2];

    TRY(options_parse(&usage, argc, argv, arguments, fault));
    TRY(saved_check_free(arguments[1], fault));
    TRY(session_open(&session, arguments[0], fault));
    TRY(saved_add(&session.options, keyring_facts(session.keyring).volume_id, arguments[1], fault));
    printf("Saved the share %s.\n", arguments[1]);
    return 0;
}

/* Returns 1 if it cannot be read. */
static int describe(const char *name, json_t *list)
{
    AUTO(json_decref) json_t *saved = NULL;
    char folder[PATH_MAX];
    struct fault fault;
    const int found = saved_load(name, &saved, &fault);

    if (found < 0)
        log_error("%s", fault.text);
    if (found <= 0)
        return found < 0;
    TRY(saved_folder(name, folder, &fault));
    return json_array_append_new(list, json_pack("{ss sO? sO? so?}", "name", name, "address",
                                                 json_object_get(saved, "address"), "volume_id",
                                                 json_object_get(saved, "volume_id"), "folder",
                                                 json_string(folder)))
               ? -ENOMEM
               : 0;
}

static int command_list(int argc, char **argv, struct fault *fault)
{
    bool as_json = false;
    const struct option_spec specs[] = {
        OPTION_JSON(&as_json),
        {0},
    };
    const struct usage usage = {
        .command = "share list",
        .arguments = "",
        .summary = "Shows the saved shares.",
        .options = specs,
        .details =
            "To forget one, delete its folder. After 'rtnfs join', that holds your only key.",
    };
    AUTO(json_decref) json_t *all = json_pack("{s[]}", "shares");
    json_t *list = json_object_get(all, "shares");
    AUTO_FREE struct dirent **entries = NULL;
    char folder[PATH_MAX];
    int trouble = 0;

    TRY(options_parse(&usage, argc, argv, NULL, fault));
    TRY(saved_folder("", folder, fault));
    const int count = scandir(folder, &entries, NULL, alphasort);

    trouble = count < 0 && errno != ENOENT;
    for (int i = 0; i < count; i++) {
        trouble |= describe(entries[i]->d_name, list);
        free(entries[i]);
    }
    if (as_json)
        output_print_json(all);
    for (size_t i = 0; !as_json && i < json_array_size(list); i++) {
        output_print_name(json_object_get(json_array_get(list, i), "name"));
        fputs("  ", stdout);
        output_print_name(json_object_get(json_array_get(list, i), "address"));
        putchar('\n');
    }
    return trouble ? FAIL(fault, FAULT_OTHER, "not all in %.500s could be read; check that folder",
                          folder)
                   : 0;
}

int command_share(int argc, char **argv, struct fault *fault)
{
    static const struct command commands[] = {
        {"add", "save a volume's address, profile and key under a name", command_add},
        {"list", "show the saved shares", command_list},
        {0},
    };

    return options_dispatch("rtnfs share", commands, argc, argv, fault);
}

#include "cli/server/import_commands.h"

#include "cli/output.h"
#include "cli/server/entry.h"
#include "common/text.h"
#include "server/import/import.h"
#include "server/realm.h"
#include "server/stored_volume.h"

#include <inttypes.h>
#include <stdio.h>

#define FORK_WARNING                                                                               \
    "If the volume is still in use elsewhere, writing to both forks it: nothing can merge the\n"   \
    "two, and a machine that has seen one refuses the other.\n"

/* The list has room for every argument. */
static int add_pair(void *list, const char *value, struct fault *fault)
{
    const char **at = list;

    (void)fault;
    while (*at)
        at++;
    *at = value;
    return 0;
}

static void outcome_clear(struct import_outcome *outcome)
{
    people_clear(&outcome->people);
}

static int print_json(const struct import_plan *plan, const struct import_outcome *outcome)
{
    const struct people *people = &outcome->people;
    AUTO(json_decref)
    json_t *report =
        json_pack("{sssIsIsIsbs[]}", "name", stored_volume_show(plan->name).text, "time",
                  (json_int_t)outcome->time, "names", (json_int_t)outcome->names, "guarded",
                  (json_int_t)outcome->guarded, "read_only", !plan->is_writable, "people");

    for (const struct person *each = people->items; each < people->items + people->count; each++)
        if (json_array_append_new(json_object_get(report, "people"),
                                  json_pack("{ssss?}", "principal", each->former, "user",
                                            each->is_unknown ? NULL : each->user.principal)))
            return -ENOMEM;
    output_print_json(report);
    return 0;
}

static void print_outcome(const struct import_plan *plan, const struct import_outcome *outcome)
{
    const struct people *people = &outcome->people;
    bool has_unknown = false;

    printf("Imported %s as it was at %s, with %" PRIu64 " names and the rules of %zu files.\n",
           stored_volume_show(plan->name).text, text_of_time(outcome->time).text, outcome->names,
           outcome->guarded);
    for (const struct person *each = people->items; each < people->items + people->count; each++) {
        if (each->is_unknown)
            printf("unknown: %s\n", each->former);
        else if (person_is_renamed(each))
            printf("renamed: %s is %s\n", each->former, each->user.principal);
        has_unknown |= each->is_unknown;
    }
    if (has_unknown)
        puts("Those who are unknown keep their files and rights. To let one in later, add a user, "
             "and run\n"
             "'rtnfs server admit DIR VOLUME USER --was PRINCIPAL'.");
    printf(FORK_WARNING "%s\n",
           plan->is_writable
               ? "This one is writable."
               : "So this one is read-only, until you run 'rtnfs server writable DIR VOLUME'.");
}

int command_import(int argc, char **argv, struct fault *fault)
{
    AUTO_FREE const char **users = calloc(argc + 1, sizeof *users);
    AUTO_FREE const char **groups = calloc(argc + 1, sizeof *groups);
    char path[PATH_MAX];
    struct import_plan plan = {path, .users = users, .groups = groups};
    bool as_json = false;
    const struct option_spec options[] = {
        {"user", 0, "OLD=NEW", "this principal of the copy is that user here; may be repeated",
         .parse = add_pair, .context = users},
        {"same-names", 0, NULL, "each other NAME@REALM of the copy is the user NAME here",
         .flag = &plan.matches_names},
        {"group", 0, "OLD=NEW", "give a group of the copy another name; may be repeated",
         .parse = add_pair, .context = groups},
        {"writable", 0, NULL, "take writes at once, since the volume is in use nowhere else",
         .flag = &plan.is_writable},
        {"incomplete", 0, NULL,
         "take a copy that lacks parts, such as what its maker could not read",
         .flag = &plan.bears_gaps},
        OPTION_JSON(&as_json),
        {0},
    };
    const struct usage usage = {
        "server import", "DIR COPY NAME",
        "Serves a copy from 'rtnfs mirror' as the volume NAME, with its owners and rules.", options,
        .details =
            FORK_WARNING "So it is read-only without --writable. The server may be running."};
    SCOPED(server_close) struct folder folder = FOLDER_CLOSED;
    SCOPED(outcome_clear) struct import_outcome outcome = {0};
    const char *arguments[3];

    TRY(users && groups ? server_begin(&usage, argc, argv, arguments, fault) : -ENOMEM);
    const struct given_name name = stored_volume_parse(arguments[2]);

    plan.name = name.text;
    TRY(path_make_absolute(arguments[1], path, fault));
    TRY(server_open(&folder, arguments[0], fault));
    TRY(realm_configure(&folder, fault));
    TRY(import_volume(&plan, &outcome, fault));
    if (as_json)
        return print_json(&plan, &outcome);
    print_outcome(&plan, &outcome);
    return 0;
}

int command_writable(int argc, char **argv, struct fault *fault)
{
    const struct usage usage = {"server writable", "DIR VOLUME",
                                "Lets a volume that was imported read-only take writes.",
                                .details = FORK_WARNING};
    SCOPED(server_close) struct folder folder = FOLDER_CLOSED;
    const char *arguments[2];

    TRY(server_begin(&usage, argc, argv, arguments, fault));
    TRY(server_open(&folder, arguments[0], fault));
    const struct given_name name = stored_volume_parse(arguments[1]);
    const int was_read_only = import_make_writable(name.text, fault);

    TRY(was_read_only);
    printf("Volume %s %s writable.\n", stored_volume_show(name.text).text,
           was_read_only ? "is now" : "was already");
    return 0;
}

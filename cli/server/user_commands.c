#include "cli/server/user_commands.h"

#include "cli/server/entry.h"
#include "common/json.h"
#include "server/admit.h"
#include "server/realm.h"
#include "server/users.h"

#include <stdio.h>
#include <string.h>
#include <sys/param.h>

static int check_for_realm(const char *name, const char *profile, bool reissue, struct fault *fault)
{
    if (realm_is_joined() && (profile || reissue))
        return FAIL(fault, FAULT_USAGE,
                    "this server has joined a realm, so users run kinit and have no profile; "
                    "leave out %s",
                    profile ? "--profile" : "--reissue");
    if (realm_is_joined())
        return 0;
    TRY(user_check_name(name, fault));
    if (!profile || !*profile)
        return FAIL(fault, FAULT_USAGE, "the user needs a profile; add --profile FILE");
    return 0;
}

int command_add_user(int argc, char **argv, struct fault *fault)
{
    const char *profile = NULL;
    bool reissue = false;
    bool reinstate = false;
    const struct option_spec options[] = {
        {"profile", 0, "FILE", "where to write the user's private profile", .text = &profile},
        {"reissue", 0, NULL, "give a user new keys, and shut their old profile out at once",
         .flag = &reissue},
        {"reinstate", 0, NULL, "let a removed user back in, with their files, grants and groups",
         .flag = &reinstate},
        {0},
    };
    const struct usage usage = {
        "server add-user", "DIR NAME", "Adds a user, whether or not the server is running.",
        options,
        .details = "In a realm that the server has joined there is no profile, and NAME may have\n"
                   "a realm. Someone who has a system account here needs no adding."};
    SCOPED(server_close) struct folder folder = FOLDER_CLOSED;
    const char *arguments[2];
    char path[PATH_MAX];

    TRY(server_begin(&usage, argc, argv, arguments, fault));
    if (reissue && reinstate)
        return FAIL(fault, FAULT_USAGE, "--reinstate gives new keys too; leave out --reissue");
    if (profile)
        TRY(path_make_absolute(profile, path, fault));
    TRY(server_open(&folder, arguments[0], fault));
    TRY(check_for_realm(arguments[1], profile, reissue, fault));
    const enum addition addition = reissue ? ADD_REISSUE : ADD_NEW;
    return user_add(&folder, arguments[1], profile ? path : NULL,
                    reinstate ? ADD_REINSTATE : addition, fault);
}

int command_remove_user(int argc, char **argv, struct fault *fault)
{
    const struct usage usage = {
        "server remove-user", "DIR NAME",
        "Shuts a user out at once, even if they have a ticket or a mount.",
        .details = "Their locks end with their lease. Their files stay, and neither their name\n"
                   "nor their uid passes to anyone else. 'add-user --reinstate' undoes it."};
    SCOPED(server_close) struct folder folder = FOLDER_CLOSED;
    const char *arguments[2];
    struct user user;

    TRY(server_begin(&usage, argc, argv, arguments, fault));
    TRY(server_open(&folder, arguments[0], fault));
    TRY(user_remove(&folder, arguments[1], &user, fault));
    printf("Removed %s, who can no longer reach this server.\n"
           "They still know their keys: run `rtnfs key remove` on each volume that they could "
           "open.\n",
           user.principal);
    return 0;
}

static json_t *json_of_admissions(const struct admissions *list)
{
    AUTO(json_decref) json_t *items = json_array();

    for (const struct admission *each = list->items; each < list->items + list->count; each++)
        if (json_array_append_new(
                items, json_pack("{ss ss sb ss?}", "volume_id", each->volume_id, "principal",
                                 each->principal, "renamed", each->is_renamed, "as",
                                 *each->acts_as.principal ? each->acts_as.principal : NULL)))
            return NULL;
    return TAKE(items);
}

static int print_json(const struct user_table *table, const struct admissions *admissions,
                      const char *realm, struct fault *fault)
{
    AUTO(json_decref)
    json_t *report = json_pack("{ss sb sb s[] so}", "realm", realm, "joined", realm_is_joined(),
                               "system_accounts", *table->accounts_realm != '\0', "users",
                               "admissions", json_of_admissions(admissions));
    json_t *users = json_object_get(report, "users");

    for (size_t i = 0; i < table->count; i++) {
        const struct user_table_row *row = &table->rows[i];

        json_array_append_new(users, json_pack("{ss sI sI sb}", "principal", row->user.principal,
                                               "uid", (json_int_t)row->user.uid, "gid",
                                               (json_int_t)row->user.gid, "removed", row->removed));
    }
    if (!users || json_array_size(users) != table->count)
        return FAIL(fault, FAULT_OTHER, "out of memory");
    json_dumpf(report, stdout, JSON_INDENT(2));
    putchar('\n');
    return 0;
}

static void print_table(const struct user_table *table, const struct admissions *admissions)
{
    int width = sizeof "USER" - 1;

    for (size_t i = 0; i < table->count; i++)
        width = MAX(width, (int)strlen(table->rows[i].user.principal));
    printf("%-*s  %-10s  STATE\n", width, "USER", "UID");
    for (size_t i = 0; i < table->count; i++) {
        const struct user_table_row *row = &table->rows[i];

        printf("%-*s  %-10u  %s\n", width, row->user.principal, row->user.uid,
               row->removed ? "removed" : "active");
    }
    if (*table->accounts_realm)
        printf("Anyone else in %s who has a system account here is a user too.\n",
               table->accounts_realm);
    for (size_t i = 0; i < admissions->count; i++) {
        const struct admission *each = &admissions->items[i];

        printf("%s is admitted to the volume %s%s%s.\n", each->principal, each->volume_id,
               *each->acts_as.principal ? ", as " : "", each->acts_as.principal);
    }
}

int command_list_users(int argc, char **argv, struct fault *fault)
{
    bool json = false;
    const struct option_spec options[] = {
        OPTION_JSON(&json),
        {0},
    };
    const struct usage usage = {
        "server list-users", "DIR",
        .summary = "Lists the users who have been added, removed or admitted.", .options = options};
    SCOPED(server_close) struct folder folder = FOLDER_CLOSED;
    SCOPED(user_table_clear) struct user_table table = {0};
    SCOPED(admissions_clear) struct admissions admissions = {0};
    char realm[REALM_MAX];
    const char *path;

    TRY(server_begin(&usage, argc, argv, &path, fault));
    TRY(server_open(&folder, path, fault));
    TRY(realm_name(realm, fault));
    TRY(users_read(&table, fault));
    TRY(admit_list(&admissions, fault));
    if (json)
        return print_json(&table, &admissions, realm, fault);
    print_table(&table, &admissions);
    return 0;
}

int command_set_keytab(int argc, char **argv, struct fault *fault)
{
    const struct usage usage = {
        "server set-keytab", "DIR FILE",
        "Replaces the keys of a server that has joined a realm, even while it runs.",
        .details = "FILE needs nfs/HOST for each name by which clients reach the server, and for\n"
                   "block ACLs and groups rtnfs-policy/HOST too. Mounts carry on. Tickets for a\n"
                   "key that FILE lacks stop working until their users run kinit."};
    SCOPED(server_close) struct folder folder = FOLDER_CLOSED;
    const char *arguments[2];
    char path[PATH_MAX];

    TRY(server_begin(&usage, argc, argv, arguments, fault));
    TRY(path_make_absolute(arguments[1], path, fault));
    TRY(server_open(&folder, arguments[0], fault));
    return server_replace_keys(path, fault);
}

int command_admit(int argc, char **argv, struct fault *fault)
{
    const char *other = NULL;
    const char *former = NULL;
    bool withdraw = false;
    const struct option_spec options[] = {
        {"as", 0, "PRINCIPAL", "let them act there as this person, whose files they take over",
         .text = &other},
        {"was", 0, "PRINCIPAL",
         "they are this person of an imported volume, and have just their rights", .text = &former},
        {"withdraw", 0, NULL, "end the admission", .flag = &withdraw},
        {0},
    };
    const struct usage usage = {
        "server admit", "DIR VOLUME USER",
        "Lets a user who has no key slot reach a volume, to open it with its recovery key.",
        options,
        .details = "They can then fetch its record and guess passphrases, so make sure who asks."};
    SCOPED(server_close) struct folder folder = FOLDER_CLOSED;
    struct admission admission;
    const char *arguments[3];

    TRY(server_begin(&usage, argc, argv, arguments, fault));
    if (other && former)
        return FAIL(fault, FAULT_USAGE, "both --as and --was are given; choose one");
    if ((other || former) && withdraw)
        return FAIL(fault, FAULT_USAGE, "--withdraw ends any admission; leave out %s",
                    other ? "--as" : "--was");
    other = other ?: former;
    TRY(server_open(&folder, arguments[0], fault));
    TRY(admit_user(arguments[1], arguments[2], other, former != NULL, withdraw, &admission, fault));
    if (withdraw)
        printf("%s now needs a key slot to reach the volume.\n", admission.principal);
    else
        printf("Admitted %s%s%s. That lasts until you run this with --withdraw.\n",
               admission.principal, other ? ", as " : "", admission.acts_as.principal);
    return 0;
}

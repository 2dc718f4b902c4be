#include "policy/daemon/groups.h"

#include "common/text.h"
#include "policy/bundle.h"
#include "policy/daemon/users.h"

#include <string.h>

static const char *name_of(const struct call *call)
{
    const char *name = json_string_value(json_object_get(call->request, "group"));

    return name ? name : "";
}

static int find_manager(const struct call *call, const char *name, char out[256])
{
    AUTO(database_done) sqlite3_stmt *row = NULL;

    TRY(database_query(call->service->database, "SELECT manager FROM groups WHERE name = ?1",
                       VALUES(value_text(name)), &row));
    int found = database_next(row);
    if (found == 0)
        return FAIL(call->fault, FAULT_OTHER,
                    "unknown group '%.100s'; check the name, or run 'rtnfs group create'", name);
    return found < 0 ? found : text_format(out, 256, "%s", database_text(row, 0));
}

int group_resolve(const struct call *call, const char *who, char out[256])
{
    if (!who || *who != '@')
        return users_resolve(call, who, out);
    TRY(find_manager(call, who + 1, out));
    return text_format(out, 256, "%s", who);
}

int group_includes(struct database *database, const char *who, struct person person)
{
    int64_t one;

    if (strcmp(who, person.principal) == 0)
        return 1;
    if (*who != '@')
        return 0;
    /* An import leaves the former names of those who were no users yet. */
    return database_number(
        database, "SELECT 1 FROM members WHERE name = ?1 AND member IN (?2, ?3)",
        VALUES(value_text(who + 1), value_text(person.present),
               value_text(users_still_has(person.principal) ? NULL : person.principal)),
        &one);
}

static int require_manager(const struct call *call)
{
    char manager[256];

    TRY(find_manager(call, name_of(call), manager));
    if (strcmp(manager, call->caller) != 0)
        return FAIL(call->fault, FAULT_DENIED, "group '%s' is managed by %s; ask them to change it",
                    name_of(call), manager);
    return 0;
}

static int for_each_member(const struct call *call,
                           int (*change)(const struct call *call, const char *name))
{
    const json_t *members = json_object_get(call->request, "members");

    if (!json_is_array(members))
        return call_malformed(call);
    TRY(require_manager(call));
    for (size_t i = 0; i < json_array_size(members); i++)
        TRY(change(call, json_string_value(json_array_get(members, i))));
    return 0;
}

static int add_member(const struct call *call, const char *name)
{
    char member[256];

    TRY(users_resolve(call, name, member));
    return database_run(call->service->database, "INSERT OR IGNORE INTO members VALUES (?1, ?2)",
                        VALUES(value_text(name_of(call)), value_text(member)));
}

/* A member who is no longer a user can be removed too. */
static int remove_member(const struct call *call, const char *name)
{
    char member[256];
    int removed = database_run(call->service->database,
                               "DELETE FROM members WHERE name = ?1 AND member IN (?2, ?2 || ?3)",
                               VALUES(value_text(name_of(call)), value_text(name),
                                      value_text(strrchr(call->caller, '@'))));

    return removed ? removed : users_resolve(call, name, member);
}

static int add_members(void *argument)
{
    const struct call *call = argument;
    int64_t count = 0;

    TRY(for_each_member(call, add_member));
    TRY(database_number(call->service->database, "SELECT count(*) FROM members WHERE name = ?1",
                        VALUES(value_text(name_of(call))), &count));
    if (count > GROUP_MEMBERS_MAX)
        return FAIL(call->fault, FAULT_OTHER, "a group holds at most %d users; make a second one",
                    GROUP_MEMBERS_MAX);
    return call_record(call);
}

static int remove_members(void *call)
{
    TRY(for_each_member(call, remove_member));
    return call_record(call);
}

static int create(void *argument)
{
    const struct call *call = argument;
    struct database *database = call->service->database;
    const char *name = name_of(call);
    const struct value *values = VALUES(value_text(call->caller), value_text(name));
    int64_t managed = 0;

    if (!group_name_is_valid(name))
        return FAIL(call->fault, FAULT_USAGE,
                    "'%.100s' cannot be a group's name; use up to %d ASCII letters, digits, '_', "
                    "'.' and '-', starting with neither of the last two",
                    name, GROUP_NAME_BYTES_MAX);
    TRY(database_number(database, "SELECT count(*) FROM groups WHERE manager = ?1", values,
                        &managed));
    if (managed >= USER_GROUPS_MAX)
        return FAIL(call->fault, FAULT_OTHER, "a user manages at most %d groups; reuse one",
                    USER_GROUPS_MAX);
    int added = database_run(database, "INSERT OR IGNORE INTO groups VALUES (?2, ?1)", values);
    if (added == 0)
        return FAIL(call->fault, FAULT_OTHER, "group '%s' already exists; choose another name",
                    name);
    return added < 0 ? added : add_members(argument);
}

static int change_members(struct call *call, int (*work)(void *))
{
    TRY(database_transact(call->service->database, work, call));
    notices_send(&call->service->notices, NULL);
    return 0;
}

int group_create(struct call *call)
{
    return database_transact(call->service->database, create, call);
}

int group_add(struct call *call)
{
    return change_members(call, add_members);
}

int group_remove(struct call *call)
{
    return change_members(call, remove_members);
}

int group_show(struct call *call)
{
    AUTO(database_done) sqlite3_stmt *row = NULL;
    const char *from = json_string_value(json_object_get(call->request, "from"));
    char manager[256];
    size_t page_bytes = 0;
    int full = 0;
    int more;

    TRY(find_manager(call, name_of(call), manager));
    json_object_set_new(call->reply, "manager", json_string(users_former_name(call, manager)));
    TRY(database_query(call->service->database,
                       "SELECT member FROM members WHERE name = ?1 AND member >= ?2 ORDER BY 1",
                       VALUES(value_text(name_of(call)), value_text(from ? from : "")), &row));
    while ((more = database_next(row)) > 0) {
        const char *member = database_text(row, 0);
        const char *former = users_former_name(call, member);

        if (full)
            return json_object_set_new(call->reply, "next", json_string(member)) ? -ENOMEM : 0;
        /* In the volume, that name stands for somebody else. */
        if (former == member && admissions_find_renamed(&call->admissions, member) &&
            users_still_has(member))
            continue;
        TRY(full = call_add_item(call, json_string(former), &page_bytes));
    }
    return more;
}

#include "server/import/rules.h"

#include "common/text.h"
#include "policy/bundle.h"
#include "server/users.h"

#include <string.h>

struct renaming {
    char old[256], new[256]; /* each after an "@" */
};

static int rename_entry(json_t *who, void *argument)
{
    const struct renaming *renaming = argument;

    return strcmp(json_string_value(who), renaming->old) == 0 && json_string_set(who, renaming->new)
               ? -ENOMEM
               : 0;
}

int rules_rename_group(json_t *bundle, const char *pair, struct fault *fault)
{
    json_t *groups = json_object_get(bundle, "groups");
    const char *sign = strchr(pair, '=');
    struct renaming names;

    if (!sign || !group_name_is_valid(sign + 1) ||
        text_format(names.old, sizeof names.old, "@%.*s", (int)(sign - pair), pair) < 0)
        return FAIL(fault, FAULT_USAGE,
                    "--group %.300s is not of the form OLD=NEW, with two names of groups", pair);
    TRY(text_format(names.new, sizeof names.new, "@%s", sign + 1));
    json_t *group = json_object_get(groups, names.old + 1);

    if (!group || json_object_get(groups, sign + 1))
        return FAIL(fault, FAULT_USAGE, "the copy has %s group '%s'; check --group",
                    group ? "another" : "no", group ? sign + 1 : names.old + 1);
    if (json_object_set(groups, sign + 1, group) || json_object_del(groups, names.old + 1))
        return -ENOMEM;
    return bundle_each_name(json_object_get(bundle, "files"), rename_entry, &names);
}

struct fitting {
    struct people *people;
    struct fault *fault;
};

static int add_person(json_t *who, void *argument)
{
    const struct fitting *fitting = argument;
    const struct person *person;

    return *json_string_value(who) == '@'
               ? 0
               : people_find(fitting->people, json_string_value(who), &person, fitting->fault);
}

static bool is_anothers_name(const struct people *people, const char *principal)
{
    for (size_t i = 0; i < people->count; i++)
        if (strcmp(people->items[i].user.principal, principal) == 0)
            return true;
    return false;
}

/* A group may have served other volumes too. Their people stay only if they are users here. */
static const char *member_here(const struct people *people, const char *former)
{
    const struct person *person = people_known(people, former);

    if (person)
        return person->user.principal;
    return !is_anothers_name(people, former) &&
                   user_find(former, &(struct user){0}, &(struct fault){0}) == USER_ACTIVE
               ? former
               : NULL;
}

static int fit_group(json_t *group, const struct people *people)
{
    const json_t *members = json_object_get(group, "members");
    json_t *manager = json_object_get(group, "manager");
    AUTO(json_decref) json_t *fitted = json_array();

    for (size_t i = 0; i < json_array_size(members); i++) {
        const char *member = member_here(people, json_string_value(json_array_get(members, i)));

        if (member && json_array_append_new(fitted, json_string(member)))
            return -ENOMEM;
    }
    return json_string_set(manager,
                           people_known(people, json_string_value(manager))->user.principal) ||
                   json_object_set(group, "members", fitted)
               ? -ENOMEM
               : 0;
}

int rules_fit(json_t *bundle, struct people *people, struct fault *fault)
{
    json_t *groups = json_object_get(bundle, "groups");
    struct fitting fitting = {people, fault};

    TRY(bundle_each_name(json_object_get(bundle, "files"), add_person, &fitting));
    for (void *at = json_object_iter(groups); at; at = json_object_iter_next(groups, at))
        TRY(add_person(json_object_get(json_object_iter_value(at), "manager"), &fitting));
    for (void *at = json_object_iter(groups); at; at = json_object_iter_next(groups, at))
        TRY(fit_group(json_object_iter_value(at), people));
    return 0;
}

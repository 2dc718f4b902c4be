#include "server/import/people.h"

#include "common/text.h"
#include "server/users.h"

#include <string.h>

void people_clear(struct people *people)
{
    free(people->items);
    *people = (struct people){0};
}

bool person_is_renamed(const struct person *person)
{
    return strcmp(person->former, person->user.principal) != 0;
}

const struct person *people_known(const struct people *people, const char *former)
{
    for (size_t i = 0; i < people->count; i++)
        if (strcmp(people->items[i].former, former) == 0)
            return &people->items[i];
    return NULL;
}

/* Whoever signs a record chooses its names, and they go into the server's own files. */
static int check_former(const char *former, struct fault *fault)
{
    if (!user_table_can_name(former))
        return FAIL(fault, FAULT_INTEGRITY,
                    "the copy has '%s' for a principal, which none can be; take another copy",
                    former);
    return 0;
}

static int add(struct people *people, const struct person *person, struct fault *fault)
{
    if (people->count == PEOPLE_MAX)
        return FAIL(fault, FAULT_OTHER,
                    "the copy names over %d people, which is more than can be imported",
                    PEOPLE_MAX);
    for (const struct person *each = people->items; each < people->items + people->count; each++)
        if (strcmp(each->user.principal, person->user.principal) == 0)
            return FAIL(fault, FAULT_USAGE,
                        "both %s and %s of the copy would be %s here; give each a user of their "
                        "own with --user",
                        each->former, person->former, person->user.principal);
    people->items = people->items ?: calloc(PEOPLE_MAX, sizeof *people->items);
    if (!people->items)
        return -ENOMEM;
    people->items[people->count++] = *person;
    return 0;
}

static int find_former(const struct record *record, const char *name, char out[256],
                       struct fault *fault)
{
    const size_t length = strlen(name);

    *out = '\0';
    if (strchr(name, '@'))
        return user_table_can_name(name)
                   ? text_format(out, 256, "%s", name)
                   : FAIL(fault, FAULT_USAGE,
                          "'%s' is not a principal; give --user one as 'rtnfs key list' shows it",
                          name);
    for (size_t i = 0; i < record->slot_count; i++) {
        const char *principal = record->slots[i].principal;

        if (strncmp(principal, name, length) != 0 || principal[length] != '@')
            continue;
        if (*out && strcmp(out, principal) != 0)
            return FAIL(fault, FAULT_USAGE,
                        "the copy has both %s and %s; give --user the name with its realm", out,
                        principal);
        memcpy(out, principal, 256);
    }
    if (!*out || !user_table_can_name(out))
        return FAIL(fault, FAULT_USAGE,
                    "nobody called '%s' has a slot in the copy; check --user, or give the name "
                    "with its realm",
                    name);
    return 0;
}

int people_rename(struct people *people, const struct record *record, const char *pair,
                  struct fault *fault)
{
    const char *sign = strchr(pair, '=');
    struct person person = {0};
    char name[256];

    if (!sign || sign == pair || !sign[1] ||
        text_format(name, sizeof name, "%.*s", (int)(sign - pair), pair) < 0)
        return FAIL(fault, FAULT_USAGE,
                    "--user %.300s is not of the form OLD=NEW; write such as bob@OLD.REALM=bob",
                    pair);
    TRY(find_former(record, name, person.former, fault));
    if (people_known(people, person.former))
        return FAIL(fault, FAULT_USAGE, "--user names %s twice; leave one out", person.former);
    const int standing = user_find(sign + 1, &person.user, fault);

    TRY(standing);
    if (standing != USER_ACTIVE)
        return FAIL(fault, FAULT_OTHER, "%s is not a user here; run 'rtnfs server add-user' first",
                    person.user.principal);
    return add(people, &person, fault);
}

int people_match_names(struct people *people, const struct record *record, struct fault *fault)
{
    for (const struct record_slot *slot = record->slots; slot < record->slots + record->slot_count;
         slot++) {
        struct person person = {0};
        char name[256];

        TRY(check_former(slot->principal, fault));
        memcpy(person.former, slot->principal, sizeof person.former);
        TRY(text_format(name, sizeof name, "%.*s", (int)strcspn(person.former, "@"),
                        person.former));
        if (!people_known(people, person.former) &&
            user_find(person.former, &person.user, &(struct fault){0}) != USER_ACTIVE &&
            user_find(name, &person.user, &(struct fault){0}) == USER_ACTIVE)
            TRY(add(people, &person, fault));
    }
    return 0;
}

int people_find(struct people *people, const char *former, const struct person **out,
                struct fault *fault)
{
    struct person person = {0};

    *out = people_known(people, former);
    if (*out)
        return 0;
    TRY(check_former(former, fault));
    TRY(text_format(person.former, sizeof person.former, "%s", former));
    const int standing = user_find(former, &person.user, fault);

    TRY(standing);
    person.is_unknown = standing != USER_ACTIVE;
    person.is_new = standing == USER_UNKNOWN;
    if (person.is_new) {
        TRY(users_next_id(&people->last_id, fault));
        person.user.uid = person.user.gid = people->last_id;
    }
    TRY(add(people, &person, fault));
    *out = &people->items[people->count - 1];
    return 0;
}

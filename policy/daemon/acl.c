#include "policy/daemon/acl.h"

#include "common/text.h"
#include "policy/daemon/groups.h"

#include <string.h>
#include <sys/param.h>

const char *acl_right_name(unsigned rights)
{
    if (rights & RIGHT_WRITE)
        return "write";
    return rights & RIGHT_READ ? "read" : "none";
}

int acl_parse_right(const char *name, enum right *out)
{
    *out = strcmp(name, "write") == 0 ? RIGHT_WRITE : RIGHT_READ;
    return strcmp(name, acl_right_name(*out)) == 0 ? 0 : -EBADMSG;
}

int acl_parse(const char *text, struct acl *out)
{
    AUTO(json_decref) json_t *list = json_loads(text ? text : "[]", 0, NULL);

    out->count = json_array_size(list);
    if (!json_is_array(list) || out->count > ACL_ENTRIES_MAX)
        return -EBADMSG;
    for (size_t i = 0; i < out->count; i++) {
        struct acl_entry *entry = &out->entries[i];
        const char *who;
        const char *right;
        json_int_t until;

        if (json_unpack(json_array_get(list, i), "[ssI!]", &who, &right, &until))
            return -EBADMSG;
        TRY(text_format(entry->who, sizeof entry->who, "%s", who));
        TRY(acl_parse_right(right, &entry->right));
        entry->until = until ? until : FOR_EVER;
    }
    return 0;
}

char *acl_format(const struct acl *acl)
{
    AUTO(json_decref) json_t *list = json_array();

    for (const struct acl_entry *entry = acl->entries; entry < acl->entries + acl->count; entry++) {
        json_int_t until = entry->until == FOR_EVER ? 0 : entry->until;

        if (json_array_append_new(
                list, json_pack("[ssI]", entry->who, acl_right_name(entry->right), until)))
            return NULL;
    }
    return json_dumps(list, JSON_COMPACT);
}

json_t *acl_describe(const struct acl_entry *entry, int64_t now)
{
    return json_pack("{sssssosb}", "who", entry->who, "right", acl_right_name(entry->right),
                     "until", entry->until == FOR_EVER ? json_null() : json_of_time(entry->until),
                     "expired", entry->until <= now);
}

static int compare(const struct acl_entry *a, const struct acl_entry *b)
{
    int order = strcmp(a->who, b->who);

    return order ? order : (int)a->right - (int)b->right;
}

int acl_grant(struct acl *acl, const struct acl_entry *entry)
{
    size_t at = 0;

    while (at < acl->count && compare(&acl->entries[at], entry) < 0)
        at++;
    if (at == acl->count || compare(&acl->entries[at], entry) != 0) {
        if (acl->count == ACL_ENTRIES_MAX)
            return -E2BIG;
        memmove(acl->entries + at + 1, acl->entries + at, (acl->count++ - at) * sizeof *entry);
    }
    acl->entries[at] = *entry;
    return 0;
}

void acl_revoke(struct acl *acl, const struct acl_entry *entry)
{
    struct acl_entry *reader = NULL;
    size_t kept = 0;

    for (size_t i = 0; i < acl->count; i++) {
        struct acl_entry each = acl->entries[i];

        if (strcmp(each.who, entry->who) != 0) {
            acl->entries[kept++] = each;
        } else if (reader) {
            reader->until = MAX(reader->until, each.until);
        } else if (entry->right == RIGHT_WRITE) {
            reader = &acl->entries[kept++];
            *reader = each;
            reader->right = RIGHT_READ;
        }
    }
    acl->count = kept;
}

void acl_drop_expired(struct acl *acl, int64_t now)
{
    size_t kept = 0;

    for (size_t i = 0; i < acl->count; i++)
        if (acl->entries[i].until > now)
            acl->entries[kept++] = acl->entries[i];
    acl->count = kept;
}

static bool is_better(const struct acl_entry *entry, const struct acl_entry *best)
{
    if (!best)
        return true;
    return entry->right == best->right ? entry->until > best->until : entry->right > best->right;
}

int acl_best_entry(const struct acl *acl, struct database *database, struct person person,
                   int64_t now, const struct acl_entry **out)
{
    *out = NULL;
    for (const struct acl_entry *entry = acl->entries; entry < acl->entries + acl->count; entry++) {
        int applies = entry->until > now && is_better(entry, *out)
                          ? group_includes(database, entry->who, person)
                          : 0;

        TRY(applies);
        if (applies)
            *out = entry;
    }
    return 0;
}

#include "policy/bundle.h"

#include "common/files.h"
#include "common/text.h"
#include "common/user_table.h"
#include "format/schedule.h"
#include "policy/protocol.h"

#include <string.h>
#include <sys/stat.h>

#define NAME_STARTS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_"
#define REQUIRE(condition) TRY((condition) ? 0 : -EBADMSG)

bool group_name_is_valid(const char *name)
{
    return strlen(name) <= GROUP_NAME_BYTES_MAX && strspn(name, NAME_STARTS) &&
           !name[strspn(name, NAME_STARTS ".-")];
}

static bool is_principal(const char *text)
{
    return text && strlen(text) < 256 && *text != '@' && user_table_can_name(text);
}

static bool is_principal_or_null(const json_t *value)
{
    return json_is_null(value) || is_principal(json_string_value(value));
}

static int check_acl(json_t *acl, const json_t *groups)
{
    REQUIRE(json_is_null(acl) || (json_is_array(acl) && json_array_size(acl) <= ACL_ENTRIES_MAX));
    for (size_t i = 0; i < json_array_size(acl); i++) {
        const char *who, *right;
        json_int_t until;

        REQUIRE(json_unpack(json_array_get(acl, i), "[ssI!]", &who, &right, &until) == 0);
        REQUIRE(*who == '@' ? json_object_get(groups, who + 1) != NULL : is_principal(who));
        REQUIRE(strcmp(right, "read") == 0 || strcmp(right, "write") == 0);
        REQUIRE(until >= 0 && until <= POLICY_TIME_MAX);
    }
    return 0;
}

static int check_file(json_t *file, const json_t *groups)
{
    uint8_t id[OBJECT_ID_BYTES];
    const char *object, *creator;
    json_int_t previous = -1;
    json_t *ranges;

    REQUIRE(json_unpack(file, "{ssssso!}", "object", &object, "creator", &creator, "ranges",
                        &ranges) == 0);
    REQUIRE(text_unhex(object, id, sizeof id) == 0 && is_principal(creator));
    REQUIRE(json_array_size(ranges) && json_array_size(ranges) <= FILE_RANGES_MAX);
    for (size_t i = 0; i < json_array_size(ranges); i++) {
        json_t *owner, *offer, *acl;
        json_int_t first;

        REQUIRE(json_unpack(json_array_get(ranges, i), "[Iooo!]", &first, &owner, &offer, &acl) ==
                0);
        REQUIRE(i ? first > previous && first < (json_int_t)BLOCKS_MAX : first == 0);
        REQUIRE(is_principal_or_null(owner) && is_principal_or_null(offer));
        TRY(check_acl(acl, groups));
        previous = first;
    }
    return 0;
}

static int check_group(const char *name, json_t *group)
{
    const char *manager;
    json_t *members;

    REQUIRE(json_unpack(group, "{ssso!}", "manager", &manager, "members", &members) == 0);
    REQUIRE(group_name_is_valid(name) && is_principal(manager));
    REQUIRE(json_is_array(members) && json_array_size(members) <= GROUP_MEMBERS_MAX);
    for (size_t i = 0; i < json_array_size(members); i++)
        REQUIRE(is_principal(json_string_value(json_array_get(members, i))));
    return 0;
}

int bundle_check(json_t *bundle)
{
    json_int_t version = json_integer_value(json_object_get(bundle, "version"));
    uint8_t id[VOLUME_ID_BYTES];
    const char *volume, *schedule;
    json_int_t time, missing, names, objects;
    json_t *files, *groups;

    if (version > BUNDLE_VERSION)
        return -EPROTONOSUPPORT;
    REQUIRE(json_unpack(bundle, "{sIsssIsIsIsIsssoso!}", "version", &version, "volume", &volume,
                        "time", &time, "missing", &missing, "names", &names, "objects", &objects,
                        "schedule", &schedule, "files", &files, "groups", &groups) == 0);
    REQUIRE(version == BUNDLE_VERSION && text_unhex(volume, id, sizeof id) == 0);
    REQUIRE(time >= 0 && time <= POLICY_TIME_MAX && missing >= 0);
    REQUIRE(objects >= 0 && names >= objects);
    REQUIRE(schedule_parse(schedule, &(struct schedule){0}, &(struct fault){0}) == 0);
    REQUIRE(json_is_array(files) && json_is_object(groups));
    for (size_t i = 0; i < json_array_size(files); i++)
        TRY(check_file(json_array_get(files, i), groups));
    for (void *at = json_object_iter(groups); at; at = json_object_iter_next(groups, at))
        TRY(check_group(json_object_iter_key(at), json_object_iter_value(at)));
    return 0;
}

int bundle_parse(struct span text, json_t **out)
{
    *out = json_loadb((const char *)text.data, text.size, JSON_REJECT_DUPLICATES, NULL);
    return bundle_check(*out);
}

int bundle_read(int fd, json_t **out)
{
    struct stat status;
    size_t size;

    if (fstat(fd, &status))
        return -errno;
    REQUIRE(status.st_size <= BUNDLE_BYTES_MAX);
    AUTO_FREE uint8_t *text = malloc(status.st_size + 1);

    TRY(text ? fd_read_all(fd, text, status.st_size, &size) : -ENOMEM);
    return bundle_parse(span_of(text, size), out);
}

static int visit_range(json_t *range, bundle_visitor *visit, void *argument)
{
    json_t *acl = json_array_get(range, 3);

    for (size_t i = 0; i < 2 + json_array_size(acl); i++) {
        json_t *who =
            i < 2 ? json_array_get(range, 1 + i) : json_array_get(json_array_get(acl, i - 2), 0);

        TRY(json_is_string(who) ? visit(who, argument) : 0);
    }
    return 0;
}

int bundle_each_name(json_t *files, bundle_visitor *visit, void *argument)
{
    for (size_t i = 0; i < json_array_size(files); i++) {
        json_t *ranges = json_object_get(json_array_get(files, i), "ranges");

        for (size_t j = 0; j < json_array_size(ranges); j++)
            TRY(visit_range(json_array_get(ranges, j), visit, argument));
    }
    return 0;
}

#include "policy/daemon/import.h"

#include "common/text.h"
#include "policy/daemon/acl.h"
#include "policy/daemon/files.h"

#include <string.h>

struct import {
    struct database *database;
    json_t *files, *groups;
    const char *volume;
    uint8_t volume_id[VOLUME_ID_BYTES];
    struct fault *fault;
};

/* Returns 1 if the server has that very group. Another of its name would let others in. */
static int check_group(const struct import *import, const char *name, json_t *group)
{
    AUTO_FREE char *members = json_dumps(json_object_get(group, "members"), JSON_COMPACT);
    int64_t is_same = false;

    if (!members)
        return -ENOMEM;
    const int found = database_number(
        import->database,
        "SELECT manager = ?2 AND NOT EXISTS (SELECT member FROM members WHERE name = ?1 EXCEPT"
        " SELECT value FROM json_each(?3)) AND NOT EXISTS (SELECT value FROM json_each(?3) EXCEPT"
        " SELECT member FROM members WHERE name = ?1) FROM groups WHERE name = ?1",
        VALUES(value_text(name), value_text(json_string_value(json_object_get(group, "manager"))),
               value_text(members)),
        &is_same);

    if (found > 0 && !is_same)
        return FAIL(import->fault, FAULT_OTHER,
                    "the server has another group '%s'; give the copy's a new name with --group "
                    "%s=NAME",
                    name, name);
    return found;
}

static int add_group(const struct import *import, const char *name, json_t *group)
{
    const json_t *members = json_object_get(group, "members");
    const int exists = check_group(import, name, group);

    if (exists)
        return exists;
    TRY(database_run(import->database, "INSERT INTO groups VALUES (?1, ?2)",
                     VALUES(value_text(name),
                            value_text(json_string_value(json_object_get(group, "manager"))))));
    for (size_t i = 0; i < json_array_size(members); i++)
        TRY(database_run(
            import->database, "INSERT OR IGNORE INTO members VALUES (?1, ?2)",
            VALUES(value_text(name), value_text(json_string_value(json_array_get(members, i))))));
    return 0;
}

static int each_group(const struct import *import, __typeof__(add_group) *visit)
{
    for (void *at = json_object_iter(import->groups); at;
         at = json_object_iter_next(import->groups, at))
        TRY(visit(import, json_object_iter_key(at), json_object_iter_value(at)));
    return 0;
}

typedef int file_visitor(struct database *database, struct file *file, json_t *ranges);

static int each_file(const struct import *import, file_visitor *visit)
{
    for (size_t i = 0; i < json_array_size(import->files); i++) {
        json_t *item = json_array_get(import->files, i);
        AUTO(json_decref)
        json_t *identity =
            json_pack("{sssOsO}", "volume", import->volume, "object",
                      json_object_get(item, "object"), "creator", json_object_get(item, "creator"));
        struct file file;

        TRY(identity_from_json(identity, &file.identity));
        TRY(file_find(import->database, &file));
        TRY(visit(import->database, &file, json_object_get(item, "ranges")));
    }
    return 0;
}

static int enrol(struct database *database, struct file *file, json_t *ranges)
{
    (void)ranges;
    return file_enrol(database, file);
}

static int retire(struct database *database, struct file *file, json_t *ranges)
{
    (void)ranges;
    return file_retire(database, file);
}

/* Leaves *out NULL for none. A group that has been renamed may be out of order. */
static int spell_acl(const json_t *list, char **out)
{
    AUTO_FREE char *text = json_is_null(list) ? NULL : json_dumps(list, JSON_COMPACT);
    struct acl given;
    struct acl sorted = {0};

    if (json_is_null(list))
        return 0;
    TRY(text ? acl_parse(text, &given) : -ENOMEM);
    for (size_t i = 0; i < given.count; i++)
        TRY(acl_grant(&sorted, &given.entries[i]));
    *out = acl_format(&sorted);
    return *out ? 0 : -ENOMEM;
}

static int add_ranges(struct database *database, struct file *file, json_t *ranges)
{
    TRY(file_drop_ranges(database, file));
    for (size_t i = 0; i < json_array_size(ranges); i++) {
        const json_t *range = json_array_get(ranges, i);
        AUTO_FREE char *acl = NULL;

        TRY(spell_acl(json_array_get(range, 3), &acl));
        TRY(database_run(database, "INSERT INTO ranges VALUES (?1, ?2, ?3, ?4, ?5)",
                         VALUES(value_number(file->id),
                                value_number(json_integer_value(json_array_get(range, 0))),
                                value_text(json_string_value(json_array_get(range, 1))),
                                value_text(json_string_value(json_array_get(range, 2))),
                                value_text(acl))));
    }
    return database_run(
        database, "UPDATE files SET ranges = ?2, doom = NULL WHERE id = ?1",
        VALUES(value_number(file->id), value_number((int64_t)json_array_size(ranges))));
}

static int replace_rules(void *argument)
{
    const struct import *import = argument;
    const struct value *values = VALUES(value_blob(import->volume_id, VOLUME_ID_BYTES));

    TRY(database_run(
        import->database,
        "DELETE FROM ranges WHERE file IN (SELECT file FROM volumes WHERE volume = ?1)", values));
    TRY(database_run(
        import->database,
        "UPDATE files SET ranges = 0 WHERE id IN (SELECT file FROM volumes WHERE volume = ?1)",
        values));
    TRY(each_group(import, add_group));
    TRY(each_file(import, add_ranges));
    return audit_own_change("import", json_pack("{sssIsO}", "volume", import->volume, "files",
                                                (json_int_t)json_array_size(import->files),
                                                "groups", import->groups));
}

int import_bundle(struct database *database, json_t *bundle, bool is_trial, struct fault *fault)
{
    struct import import = {database, json_object_get(bundle, "files"),
                            json_object_get(bundle, "groups"),
                            json_string_value(json_object_get(bundle, "volume")), .fault = fault};

    TRY(text_unhex(import.volume, import.volume_id, VOLUME_ID_BYTES));
    TRY(each_group(&import, check_group));
    if (is_trial)
        return 0;
    int result = each_file(&import, enrol);

    if (result >= 0)
        result = database_transact(database, replace_rules, &import);
    /* A mark that stays is harmless, and goes at the next start. */
    if (result < 0)
        (void)!each_file(&import, retire);
    else
        (void)!files_retire_unruled(database, import.volume_id);
    return result;
}

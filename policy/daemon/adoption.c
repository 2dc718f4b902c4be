#include "policy/daemon/adoption.h"

#include "common/text.h"
#include "policy/daemon/users.h"
#include "policy/members.h"

#include <string.h>

static int add_adoption(const struct listed_member *member, void *adoptions)
{
    if (!*member->adopter)
        return 0;
    return json_object_set_new_nocheck(adoptions, member->principal,
                                       json_string_nocheck(member->adopter))
               ? -ENOMEM
               : 0;
}

int adoption_list(const struct file *file, json_t **out)
{
    *out = json_object();
    const int result = members_each(file->identity.volume_id, add_adoption, *out);

    return result == -ENOENT || result == -ENOSPC ? 0 : result;
}

const char *adoption_owner(const json_t *adoptions, const char *principal)
{
    return json_string_value(json_object_get(adoptions, principal)) ?: principal;
}

struct adoption_query {
    struct policy_service *service;
    uint8_t volume_id[VOLUME_ID_BYTES];
    char leaver[256];
    char adopter[256];
    int taken; /* groups */
};

static int read_query(struct reader *in, struct adoption_query *out)
{
    TRY(reader_copy(in, out->volume_id, VOLUME_ID_BYTES));
    TRY(reader_name(in, out->leaver));
    return reader_name(in, out->adopter);
}

/* Takes the further details. */
static int record(const struct adoption_query *query, const char *who, const char *action,
                  json_t *details)
{
    char volume[2 * VOLUME_ID_BYTES + 1];

    text_hex(query->volume_id, VOLUME_ID_BYTES, volume);
    if (json_object_update_new(details, json_pack("{ssssss}", "volume", volume, "leaver",
                                                  query->leaver, "adopter", query->adopter))) {
        json_decref(details);
        return -EINVAL;
    }
    return audit_change(&query->service->audit, who, action, details);
}

int adoption_answer_note(struct policy_service *service, struct reader *in)
{
    struct adoption_query query = {.service = service};
    char caller[256];

    TRY(read_query(in, &query));
    TRY(reader_name(in, caller));
    TRY(reader_end(in));
    return record(&query, caller, "adopt", json_object());
}

static int need_table(struct database *database)
{
    return database_run(
        database, "CREATE TEMP TABLE IF NOT EXISTS surveyed (key BLOB PRIMARY KEY, volume BLOB)",
        NULL);
}

int adoption_answer_file(struct policy_service *service, struct reader *in)
{
    struct file file;

    TRY(identity_decode(in, &file.identity));
    TRY(reader_end(in));
    TRY(identity_key(&file.identity, &file.key));
    TRY(need_table(service->database));
    return database_run(service->database, "REPLACE INTO surveyed VALUES (?1, ?2)",
                        VALUES(value_blob(&file.key, sizeof file.key),
                               value_blob(file.identity.volume_id, VOLUME_ID_BYTES)));
}

/* Groups are the whole server's, so one that guards a file in another volume stays. */
static int take_groups(void *argument)
{
    struct adoption_query *query = argument;
    AUTO(database_done) sqlite3_stmt *row = NULL;
    AUTO(json_decref) json_t *names = json_array();
    int more;

    TRY(database_query(query->service->database,
                       "UPDATE groups SET manager = ?2 WHERE manager = ?1 AND '@' || name NOT IN"
                       " (SELECT json_extract(entry.value, '$[0]') FROM"
                       "  (SELECT DISTINCT acl FROM ranges WHERE instr(acl, '\"@') AND file NOT IN"
                       "   (SELECT id FROM files JOIN surveyed USING (key) WHERE volume = ?3)),"
                       "  json_each(acl) AS entry) RETURNING name",
                       VALUES(value_text(query->leaver), value_text(query->adopter),
                              value_blob(query->volume_id, VOLUME_ID_BYTES)),
                       &row));
    while ((more = database_next(row)) > 0)
        if (json_array_append_new(names, json_string(database_text(row, 0))))
            return -ENOMEM;
    query->taken = (int)json_array_size(names);
    if (more < 0 || !query->taken)
        return more;
    return record(query, query->adopter, "adopt groups", json_pack("{sO}", "groups", names));
}

static int use_present_names(struct adoption_query *query)
{
    SCOPED(admissions_clear) struct admissions admissions = {0};

    TRY(members_read_admissions(query->volume_id, &admissions));
    memmove(query->leaver, users_present_name(&admissions, query->leaver), sizeof query->leaver);
    memmove(query->adopter, users_present_name(&admissions, query->adopter), sizeof query->adopter);
    return 0;
}

/*
 * Any admin can give any user a slot and remove it. So one who is still a user loses no group to a
 * volume in which they never worked.
 */
int adoption_answer_groups(struct policy_service *service, struct reader *in, struct writer *out)
{
    struct adoption_query query = {.service = service};
    uint8_t has_made_any;
    int64_t left = 0;

    TRY(read_query(in, &query));
    TRY(reader_u8(in, &has_made_any));
    TRY(reader_end(in));
    TRY(need_table(service->database));
    TRY(use_present_names(&query));
    if (has_made_any || !users_has(query.leaver))
        TRY(database_transact(service->database, take_groups, &query));
    TRY(database_number(service->database, "SELECT count(*) FROM groups WHERE manager = ?1",
                        VALUES(value_text(query.leaver)), &left));
    writer_u32(out, query.taken);
    writer_u32(out, left);
    return 0;
}

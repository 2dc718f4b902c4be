/* The service's end of policy/query.c. */
#include "policy/daemon/answer.h"

#include "common/text.h"
#include "policy/daemon/adoption.h"
#include "policy/daemon/change.h"
#include "policy/daemon/report.h"

struct about {
    struct file file;
    char principal[256];
};

static int read_about(struct policy_service *service, struct reader *in, struct about *out)
{
    TRY(identity_decode(in, &out->file.identity));
    TRY(reader_name(in, out->principal));
    return file_find(service->database, &out->file);
}

static int give_rights(struct policy_service *service, struct reader *in, struct writer *out)
{
    struct about about;

    TRY(read_about(service, in, &about));
    TRY(reader_end(in));
    return report_rights(service->database, &about.file, about.principal, out);
}

static int note_denial(struct policy_service *service, struct reader *in)
{
    struct about about;
    char action[256];
    uint64_t block;

    TRY(read_about(service, in, &about));
    TRY(reader_name(in, action));
    TRY(reader_u64(in, &block));
    TRY(reader_end(in));
    audit_denial(&service->audit, about.principal, action,
                 json_pack("{soso*}", "file", json_of_identity(&about.file.identity), "block",
                           block < BLOCKS_MAX ? json_integer((json_int_t)block) : NULL));
    return 0;
}

static int note_removal(struct policy_service *service, struct reader *in)
{
    struct about about;
    struct span token;
    char key[FILE_KEY_TEXT_BYTES];

    TRY(read_about(service, in, &about));
    TRY(reader_opaque(in, QUERY_TOKEN_BYTES_MAX, &token));
    TRY(reader_end(in));
    text_hex(&about.file.key, sizeof about.file.key, key);
    audit_deletion(&service->audit, about.principal,
                   json_pack("{soss}", "file", json_of_identity(&about.file.identity), "key", key));
    /* On a full disk, deleting must still work. The rules then merely outlast the file. */
    int result =
        database_run(service->database, "UPDATE files SET doom = ?2 WHERE id = ?1",
                     VALUES(value_number(about.file.id), value_blob(token.data, token.size)));
    return result == -ENOSPC ? 0 : result;
}

/* Gives one byte: whether the heir may take the name. */
static int inherit(struct policy_service *service, struct reader *in, struct writer *out)
{
    struct about about;
    struct file_identity heir;
    struct fault fault = {0};

    TRY(read_about(service, in, &about));
    TRY(identity_decode(in, &heir));
    TRY(reader_end(in));
    AUTO(json_decref)
    json_t *request = json_pack("{soso}", "file", json_of_identity(&heir), "from",
                                json_of_identity(&about.file.identity));
    struct call call = {.service = service,
                        .caller = about.principal,
                        .operation = "inherit",
                        .request = request,
                        .now = service_now(),
                        .fault = &fault};
    int result = request ? change_inherit(&call, &about.file) : -ENOMEM;

    if (fault.kind != FAULT_DENIED)
        TRY(result);
    writer_u8(out, result >= 0);
    return 0;
}

static int list_removals(struct policy_service *service, struct writer *out)
{
    AUTO(database_done) sqlite3_stmt *row = NULL;
    int more;

    TRY(database_query(service->database,
                       "SELECT key, doom FROM files INDEXED BY doomed WHERE doom IS NOT NULL"
                       " ORDER BY random() LIMIT ?1",
                       VALUES(value_number(QUERY_REMOVALS_MAX)), &row));
    while ((more = database_next(row)) > 0) {
        writer_copy(out, sqlite3_column_blob(row, 0), sqlite3_column_bytes(row, 0));
        writer_opaque(out, span_of(sqlite3_column_blob(row, 1), sqlite3_column_bytes(row, 1)));
    }
    return more;
}

struct ending {
    struct database *database;
    struct file file;
};

static int end_rules(void *argument)
{
    const struct ending *ending = argument;
    char key[FILE_KEY_TEXT_BYTES];

    text_hex(&ending->file.key, sizeof ending->file.key, key);
    TRY(file_drop_ranges(ending->database, &ending->file));
    return audit_own_change("end", json_pack("{ss}", "key", key));
}

static int resolve_removal(struct policy_service *service, struct reader *in, bool gone)
{
    struct ending ending = {.database = service->database};
    struct file *file = &ending.file;
    struct span token;

    TRY(reader_copy(in, &file->key, sizeof file->key));
    TRY(reader_opaque(in, QUERY_TOKEN_BYTES_MAX, &token));
    TRY(reader_end(in));
    int found = database_number(
        service->database, "SELECT id FROM files WHERE key = ?1 AND doom = ?2",
        VALUES(value_blob(&file->key, sizeof file->key), value_blob(token.data, token.size)),
        &file->id);
    if (found <= 0)
        return found;
    if (!gone)
        return database_run(service->database, "UPDATE files SET doom = NULL WHERE id = ?1",
                            VALUES(value_number(file->id)));
    TRY(database_transact(service->database, end_rules, &ending));
    notices_send(&service->notices, &file->key);
    return file_retire(service->database, file);
}

static int dispatch(struct policy_service *service, struct reader *in, struct writer *out)
{
    uint8_t query;

    TRY(reader_u8(in, &query));
    switch (query) {
    case QUERY_RIGHTS:
        return give_rights(service, in, out);
    case QUERY_DENIED:
        return note_denial(service, in);
    case QUERY_NOTE_REMOVAL:
        return note_removal(service, in);
    case QUERY_LIST_REMOVALS:
        return list_removals(service, out);
    case QUERY_INHERIT:
        return inherit(service, in, out);
    case QUERY_NOTE_ADOPTION:
        return adoption_answer_note(service, in);
    case QUERY_NOTE_FILE:
        return adoption_answer_file(service, in);
    case QUERY_TAKE_GROUPS:
        return adoption_answer_groups(service, in, out);
    case QUERY_END:
    case QUERY_SPARE:
        return resolve_removal(service, in, query == QUERY_END);
    default:
        return -EBADMSG;
    }
}

int answer_query(struct policy_service *service, struct span query, struct writer *out)
{
    struct reader in = reader_of(query);
    uint8_t *failed = writer_claim(out, 1);

    *failed = dispatch(service, &in, out) < 0;
    return writer_end(out);
}

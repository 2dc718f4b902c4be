#include "database/database.h"

#include "common/log.h"

#include <assert.h>

enum {
    STATEMENTS_MAX = 128
};

struct database {
    sqlite3 *handle;
    size_t count;
    struct prepared {
        const char *sql;
        sqlite3_stmt *statement;
    } prepared[STATEMENTS_MAX];
};

static int check(sqlite3 *handle, int code)
{
    if (code == SQLITE_OK)
        return 0;
    if (sqlite3_db_readonly(handle, "main") != 1)
        log_error("%s: %s; check the server's disk", sqlite3_db_filename(handle, "main"),
                  sqlite3_errmsg(handle));
    if (code == SQLITE_CORRUPT || code == SQLITE_NOTADB || code == SQLITE_ERROR ||
        code == SQLITE_INTERRUPT || code == SQLITE_TOOBIG)
        return DATABASE_DAMAGED;
    return code == SQLITE_FULL ? -ENOSPC : -EIO;
}

struct database *database_new(sqlite3 *handle)
{
    struct database *database = calloc(1, sizeof *database);

    if (database)
        database->handle = handle;
    else
        sqlite3_close(handle);
    return database;
}

void database_close(struct database *database)
{
    for (size_t i = 0; i < database->count; i++)
        sqlite3_finalize(database->prepared[i].statement);
    sqlite3_close(database->handle);
    free(database);
}

sqlite3 *database_handle(struct database *database)
{
    return database->handle;
}

static int interrupt(void *unused)
{
    (void)unused;
    return true;
}

void database_limit_steps(struct database *database, int steps)
{
    sqlite3_progress_handler(database->handle, steps, interrupt, NULL);
}

struct value value_number(int64_t number)
{
    return (struct value){SQLITE_INTEGER, .number = number};
}

struct value value_text(const char *text)
{
    return (struct value){SQLITE_TEXT, .bytes = text ? span_of_text(text) : span_of(NULL, 0)};
}

struct value value_blob(const void *data, size_t size)
{
    return (struct value){SQLITE_BLOB, .bytes = span_of(data, size)};
}

static int bind_value(sqlite3_stmt *statement, int index, const struct value *value)
{
    const struct span bytes = value->bytes;

    if (value->type == SQLITE_INTEGER)
        return sqlite3_bind_int64(statement, index, value->number);
    if (value->type == SQLITE_TEXT)
        return sqlite3_bind_text(statement, index, (const char *)bytes.data, (int)bytes.size, NULL);
    return sqlite3_bind_blob(statement, index, bytes.data, (int)bytes.size, NULL);
}

int database_query(struct database *database, const char *sql, const struct value *values,
                   sqlite3_stmt **out)
{
    struct prepared *found = database->prepared;

    while (found < database->prepared + database->count && found->sql != sql)
        found++;
    if (found == database->prepared + database->count) {
        assert(database->count < STATEMENTS_MAX);
        TRY(check(database->handle,
                  sqlite3_prepare_v2(database->handle, sql, -1, &found->statement, NULL)));
        found->sql = sql;
        database->count++;
    }
    *out = found->statement;
    /* Statements may share a list, and each takes as much of it as it names. */
    for (int i = 0; values && values[i].type && i < sqlite3_bind_parameter_count(*out); i++)
        TRY(check(database->handle, bind_value(*out, i + 1, &values[i])));
    return 0;
}

int database_next(sqlite3_stmt *statement)
{
    int code = sqlite3_step(statement);

    if (code == SQLITE_ROW || code == SQLITE_DONE)
        return code == SQLITE_ROW;
    return check(sqlite3_db_handle(statement), code);
}

void database_done(sqlite3_stmt *statement)
{
    sqlite3_reset(statement);
    sqlite3_clear_bindings(statement);
    sqlite3_stmt_status(statement, SQLITE_STMTSTATUS_VM_STEP, true); /* for database_limit_steps */
}

const char *database_text(sqlite3_stmt *statement, int column)
{
    return (const char *)sqlite3_column_text(statement, column);
}

struct span database_blob(sqlite3_stmt *statement, int column)
{
    const void *data = sqlite3_column_blob(statement, column);

    return span_of(data, sqlite3_column_bytes(statement, column));
}

int database_script(struct database *database, const char *sql)
{
    return check(database->handle, sqlite3_exec(database->handle, sql, NULL, NULL, NULL));
}

int database_run(struct database *database, const char *sql, const struct value *values)
{
    AUTO(database_done) sqlite3_stmt *statement = NULL;

    TRY(database_query(database, sql, values, &statement));
    TRY(database_next(statement));
    return sqlite3_changes(database->handle);
}

int database_number(struct database *database, const char *sql, const struct value *values,
                    int64_t *out)
{
    AUTO(database_done) sqlite3_stmt *statement = NULL;

    TRY(database_query(database, sql, values, &statement));
    int found = database_next(statement);
    if (found > 0)
        *out = sqlite3_column_int64(statement, 0);
    return found;
}

int database_begin(struct database *database)
{
    TRY(database_run(database, "BEGIN IMMEDIATE", NULL));
    return 0;
}

int database_end(struct database *database, int result)
{
    if (result >= 0)
        result = database_run(database, "COMMIT", NULL);
    if (!sqlite3_get_autocommit(database->handle))
        sqlite3_exec(database->handle, "ROLLBACK", NULL, NULL, NULL);
    return result < 0 ? result : 0;
}

int database_transact(struct database *database, int (*work)(void *), void *argument)
{
    TRY(database_begin(database));
    return database_end(database, work(argument));
}

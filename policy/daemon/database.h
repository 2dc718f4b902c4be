/* SQLite, with prepared statements kept by their text's address. For one thread. */
#pragma once

#include "common/buffer.h"
#include "common/fault.h"
#include "policy/protocol.h"

#include <sqlite3.h>

#define DATABASE_FILE POLICY_STATE "/rules.db"

struct database;

/* Creates the tables in a new file. Refuses one of a later version. */
MUST_CHECK int database_open(struct database **out, struct fault *fault);
void database_close(struct database *database);
DEFINE_AUTO(struct database, database_close)
sqlite3 *database_handle(struct database *database);

/* Writes a copy from one moment, whether or not another process is changing the database. */
MUST_CHECK int database_copy(struct database *database, int fd);

/* A parameter, which is borrowed until the statement is done. Lists end with a zeroed one. */
struct value {
    int type;
    int64_t number;
    struct span bytes; /* no data means NULL */
};

struct value value_number(int64_t number);
struct value value_text(const char *text);
struct value value_blob(const void *data, size_t size);
#define VALUES(...) ((const struct value[]){__VA_ARGS__, {0}})

/* The text must be a literal. A failure is logged, and is -ENOSPC or -EIO. */
MUST_CHECK int database_query(struct database *database, const char *sql,
                              const struct value *values, sqlite3_stmt **out);
/* 1 for a row, 0 at the end. */
MUST_CHECK int database_next(sqlite3_stmt *statement);
void database_done(sqlite3_stmt *statement);
DEFINE_AUTO(sqlite3_stmt, database_done)
/* NULL for NULL. It lasts until the next row. */
const char *database_text(sqlite3_stmt *statement, int column);

/* Returns the number of rows changed. */
MUST_CHECK int database_run(struct database *database, const char *sql, const struct value *values);
/* Returns 1 with the first row's first column, or 0 if there is no row. */
MUST_CHECK int database_number(struct database *database, const char *sql,
                               const struct value *values, int64_t *out);

/* Runs the work as one transaction, which is durable if this succeeds and undone if not. */
MUST_CHECK int database_transact(struct database *database, int (*work)(void *), void *argument);

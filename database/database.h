/* SQLite, with prepared statements kept by their text's address. For one thread. */
#pragma once

#include "common/buffer.h"

#include <sqlite3.h>

#define DATABASE_DAMAGED (-EUCLEAN)

struct database;

/* Takes over the connection, even if it gives NULL for lack of memory. */
struct database *database_new(sqlite3 *handle);
void database_close(struct database *database);
DEFINE_AUTO(struct database, database_close)
sqlite3 *database_handle(struct database *database);
/* A statement that takes more of SQLite's steps than this in one run gives DATABASE_DAMAGED. */
void database_limit_steps(struct database *database, int steps);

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

/*
 * The text must be a literal. A failure is -ENOSPC, DATABASE_DAMAGED or -EIO, and is logged unless
 * the database is open only for reading.
 */
MUST_CHECK int database_query(struct database *database, const char *sql,
                              const struct value *values, sqlite3_stmt **out);
/* 1 for a row, 0 at the end. */
MUST_CHECK int database_next(sqlite3_stmt *statement);
void database_done(sqlite3_stmt *statement);
DEFINE_AUTO(sqlite3_stmt, database_done)
/* These give no data for NULL. They last until the next row. */
const char *database_text(sqlite3_stmt *statement, int column);
struct span database_blob(sqlite3_stmt *statement, int column);

/* Any number of statements, which are not kept. */
MUST_CHECK int database_script(struct database *database, const char *sql);
/* Returns the number of rows changed. */
MUST_CHECK int database_run(struct database *database, const char *sql, const struct value *values);
/* Returns 1 with the first row's first column, or 0 if there is no row. */
MUST_CHECK int database_number(struct database *database, const char *sql,
                               const struct value *values, int64_t *out);

MUST_CHECK int database_begin(struct database *database);
/* Commits, unless the result is a failure. It is durable if this succeeds, and undone if not. */
MUST_CHECK int database_end(struct database *database, int result);
/* Both, around the work. */
MUST_CHECK int database_transact(struct database *database, int (*work)(void *), void *argument);

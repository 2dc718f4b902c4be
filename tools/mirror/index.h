/*
 * What a copy holds, in SQLite (docs/reference/mirror.md). A run's changes are one transaction, and
 * from its commit until the switch is over the index has both the old names and the new.
 */
#pragma once

#include "database/database.h"
#include "format/listing.h"

/* A name's `change`, for SQL. */
#define KEPT "0"
#define ADDED "1"
#define REMOVED "2"

#define ROOT_KEY ((struct object_key){{0}})

/* The values are stored. */
enum phase {
    PHASE_AT_REST,
    PHASE_REMOVING,
    PHASE_ADDING,
    PHASE_ENDING,
};

struct index_state {
    enum phase phase;
    char tag[17];      /* in the names of this copy's snapshots */
    int64_t snapshot;  /* that it was taken from; zero if there is no copy yet */
    bool is_verified;  /* with a key, all of it */
    bool is_by_mirror; /* made by a caller whose role reads all */
    bool has_lost;     /* the switch has missed something that should have been in the folder */
};

/* -EPROTONOSUPPORT for a later version. */
MUST_CHECK int index_open(const char *path, struct database **out);
MUST_CHECK int index_read_state(struct database *index, struct index_state *out);
MUST_CHECK int index_write_state(struct database *index, const struct index_state *state);

struct value value_of_key(const struct object_key *key);
struct value value_of_name(const uint8_t name[NAME_HASH_BYTES]);
/* Takes a key, a name or a digest from a row. */
MUST_CHECK int index_column(sqlite3_stmt *row, int column, void *out);

typedef int row_visitor(sqlite3_stmt *row, void *argument);
MUST_CHECK int index_each(struct database *index, const char *sql, const struct value *values,
                          row_visitor *visit, void *argument);

struct step {
    struct object_key key;
    char name[2 * NAME_HASH_BYTES + 1];
};

/* From an object up to a child of the root. Starts zeroed. */
struct way {
    struct step *steps;
    size_t count;
};

enum side {
    OLD_TREE,
    NEW_TREE
};

/* By a name that it keeps, if there is one. -ENOENT if that tree lacks it. Needs way_clear. */
MUST_CHECK int index_find_way(struct database *index, struct object_key key, enum side side,
                              struct way *out);
void way_clear(struct way *way);

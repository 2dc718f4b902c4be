/* What a mount and FSAL_RTP tell each other about snapshots (docs/reference/snapshots.md). */
#pragma once

#include "common/buffer.h"
#include "format/schedule.h"
#include "format/sizes.h"

/* On a volume's directory. Numbers in keys and names have 16 hexadecimal digits. */
#define KEY_HISTORY "rtnfs.history"      /* a struct history_summary */
#define KEY_SNAPSHOTS "rtnfs.snapshots." /* and a number: some of the snapshots after it */
#define KEY_TAKE "rtnfs.take"            /* set to a struct snapshot_order */
#define KEY_HOLD "rtnfs.hold"            /* the same, of the manual kind, for one that exists */
#define KEY_DROP "rtnfs.drop"            /* set to a name */
#define KEY_SCHEDULE "rtnfs.schedule"    /* set to a struct schedule; and as it is stored there */
#define SNAPSHOT_ROOT "rtnfs.snapshot."  /* and a number: for LOOKUP */
/* On any object. A number follows, and then perhaps the stored name after which to go on. */
#define KEY_CHANGES "rtnfs.changes."

#define SNAPSHOT_NAME_EXPECTED                                                                     \
    "1 to 64 letters, digits and characters of '._+-', starting with a letter or digit"

enum {
    SNAPSHOT_NAME_BYTES = 65,
    SNAPSHOT_DIGITS = 16,
    SNAPSHOTS_MANUAL_MAX = 500,
    SNAPSHOTS_KEPT_MAX = 500,     /* scheduled ones whose hold a client has lengthened */
    SNAPSHOTS_TEMPORARY_MAX = 16, /* of one user */
    SNAPSHOTS_MAX = 50000,        /* which no schedule and no number of users reach */
    SNAPSHOT_TEMPORARY_SECONDS = 86400,
    SNAPSHOT_TEMPORARY_SECONDS_MAX = 32 * 86400,
    SNAPSHOT_BYTES_MAX = 48 + SNAPSHOT_NAME_BYTES,
    SNAPSHOT_VALUE_BYTES_MAX = 8191,
};

/* The values are stored. */
enum snapshot_kind {
    SNAPSHOT_SCHEDULED,
    SNAPSHOT_MANUAL,
    SNAPSHOT_TEMPORARY, /* for a command that is running. It ends, but is not held */
};

struct snapshot {
    int64_t number; /* never used twice; a later snapshot has a higher one */
    char name[SNAPSHOT_NAME_BYTES];
    enum snapshot_kind kind;
    int64_t time;
    int64_t ends;          /* zero if it stays until it is deleted */
    int64_t bytes;         /* of what has been replaced since, and before the next one */
    uint32_t oldest_epoch; /* among those objects; zero if there are none */
    bool is_foreign;       /* the volume has been rolled back to a record that lacks its keys */
};

void snapshot_encode(struct writer *out, const struct snapshot *snapshot);

/* Starts zeroed. The oldest comes first. */
struct snapshot_list {
    struct snapshot *items;
    size_t count;
};

/* Adds a value of KEY_SNAPSHOTS. */
MUST_CHECK int snapshot_list_add(struct snapshot_list *list, struct span value);
/* Whether such a value has room for another snapshot, which only the last has. */
bool snapshot_list_has_room(struct span value);
/* The number to ask for the next value with. */
int64_t snapshot_list_last(const struct snapshot_list *list);
/* NULL if it has none of that name. */
const struct snapshot *snapshot_list_find(const struct snapshot_list *list, const char *name);
void snapshot_list_clear(struct snapshot_list *list);

/* Zero if it is not held. */
int64_t snapshot_keep_until(const struct snapshot *snapshot);

bool snapshot_name_is_valid(const char *name);
/* A scheduled snapshot's name, such as 2031-05-30T170000Z. */
void snapshot_name_of_time(int64_t time, char out[SNAPSHOT_NAME_BYTES]);
/* Whether it has that form, which no other snapshot may. */
bool snapshot_name_is_time(const char *name);

struct snapshot_digits {
    char text[SNAPSHOT_DIGITS + 1];
};
struct snapshot_digits snapshot_spell(int64_t number);
/* Takes the number off the front of *text. */
MUST_CHECK int snapshot_unspell(const char **text, int64_t *out);

struct snapshot_order {
    char name[SNAPSHOT_NAME_BYTES];
    enum snapshot_kind kind;
    uint32_t keep_seconds; /* zero for no hold. A temporary one lasts that long, or else a day */
};

void snapshot_order_encode(struct writer *out, const struct snapshot_order *order);
MUST_CHECK int snapshot_order_decode(struct span value, struct snapshot_order *out);

/* Of all of a volume's snapshots. */
struct history_summary {
    uint32_t count;
    int64_t bytes;
    int64_t first_end, last_end; /* of those that end; or zero */
    bool is_damaged;
    struct schedule schedule;
};

void history_summary_encode(struct writer *out, const struct history_summary *summary);
MUST_CHECK int history_summary_decode(struct span value, struct history_summary *out);

/* The value of KEY_CHANGES. */
struct changes {
    int64_t born;      /* the object is in the snapshots with higher numbers alone */
    bool is_partial;   /* the server could not tell where some changed file lies */
    bool has_more;     /* names than these */
    struct span names; /* stored ones, as NAME_HASH_BYTES each, that lead to a change */
};

void changes_encode(struct writer *out, const struct changes *changes);
MUST_CHECK int changes_decode(struct span value, struct changes *out);

/*
 * One volume's snapshots, as the server keeps them in memory (docs/reference/snapshots.md).
 * Thread-safe. Its locks come in this order: `managing`, objects' locks, the backup gate,
 * `catalog_lock`, the accounts' mutex, and `lock`.
 */
#pragma once

#include "ganesha-fsal/epochs.h"
#include "ganesha-fsal/snapshot/catalog_file.h"

#include <uthash.h>

/* An xattr of a volume's directory: the number of the snapshot that it is being rolled back to. */
#define KEY_ROLLBACK "rtnfs.rollback"
#define HISTORY_MODE 0700

struct usage_pass;

/* Starts zeroed, as for a volume that has never had a snapshot. */
struct history_facts {
    struct wire_handle home; /* the volume's directory, whose quota counts */
    struct history_summary summary;
    int64_t latest;      /* the newest snapshot's number, or zero */
    int64_t last_number; /* even if that snapshot has been deleted since */
    int64_t last_run;    /* when the schedule was last followed */
    int64_t rollback;    /* KEY_ROLLBACK, or zero */
    bool has_catalog;
    bool has_deleted; /* snapshots, whose rows are still to go */
};

/* It lasts as long as its export. */
struct history {
    struct volume_key key;
    struct account *account;
    UT_hash_handle hh;

    pthread_mutex_t managing; /* held to add, delete or roll back; guards the next three */
    int64_t retry_ns;         /* after a failure in the background */
    int64_t sweep_ns;         /* none before then */
    unsigned missed_pauses;
    _Atomic int64_t claimed_ns; /* until then, clients leave `managing` to the keeper */
    _Atomic bool is_swept;      /* of what a crash or a failed update may have left */

    pthread_mutex_t catalog_lock; /* guards the next three */
    struct database *catalog;     /* NULL while it is closed */
    struct catalog_files files;
    int64_t used_ns;

    pthread_mutex_t lock; /* guards the rest; never held across I/O */
    pthread_cond_t changed;
    struct history_facts facts;
    unsigned updates; /* in progress */
    bool is_paused;   /* no more may begin, and they wait */
    bool is_shut;
};

/* -ESTALE if the export has no such volume. The caller may hold objects' locks. */
MUST_CHECK int history_find(const uint8_t *volume_id, struct history **out);
/* The first of op_ctx's export after this one, or with NULL the first of all. */
struct history *history_next(const struct history *after);
/* After its directory has left the export. Hold no lock. */
void history_forget(struct history *history);
/* Once nothing uses op_ctx's export. */
void history_free_all(void);

struct history_facts history_facts(struct history *history);
/* Sets last_run, though not durably. */
void history_note_run(struct history *history, int64_t time);
/* While it is shut, no update enters, as during a rollback. */
void history_shut(struct history *history, bool is_shut);
MUST_CHECK int history_open_home(struct history *history, struct handle **out);
/* HISTORY_NAME, or with a name a directory in there. -ENOENT unless it exists or may be made. */
MUST_CHECK int history_open_folder(struct history *history, const char *name, bool may_make,
                                   struct handle **out);

/* Sets an xattr of the volume's directory, or with no bytes removes it, and takes that up. */
MUST_CHECK int history_store(struct history *history, const char *key, struct span value);

/* A volume's catalog, held for one thread. Starts zeroed. Changing it needs the backup gate. */
struct history_use {
    struct history *history;
    struct database *catalog;
};

/* -ENOENT if there is none and may be none, and -EIO if it is damaged. */
MUST_CHECK int history_use(struct history *history, bool may_make, struct history_use *out);
/* Does nothing to a use that has ended, or has failed to begin. */
void history_use_end(struct history_use *use);
/*
 * Ends a transaction as database_end does, and takes up what it has changed. If that is for an
 * update, the room that its pass has reserved is taken.
 */
MUST_CHECK int history_commit(const struct history_use *use, int result, struct usage_pass *pass);
/* Gives any result of the catalog back. If that shows damage, snapshots are no longer kept up. */
MUST_CHECK int history_judge(struct history *history, int result);
/* Closes the catalog unless it has been used since then. Stay outside the gate. */
void history_rest(struct history *history, int64_t since_ns);

/* Stands for an update in progress, which a snapshot lies wholly before or after. Starts zeroed. */
struct history_pass {
    struct history *history;
    int64_t latest;
    int64_t born; /* for what the update creates; zero if that needs no note */
    bool has_schedule;
};

/* Waits while a snapshot is being taken. -EAGAIN during a rollback. Stay outside the gate. */
MUST_CHECK int history_enter(const uint8_t *volume_id, struct history_pass *out);
/* Does nothing to a pass that has not entered. */
void history_leave(struct history_pass *pass);
DEFINE_AUTO(struct history_pass, history_leave)

/*
 * Waits for the updates in progress, and lets none begin until history_resume. Rather than keep
 * them waiting it gives -EAGAIN, and is more patient the next time. Needs `managing`.
 */
MUST_CHECK int history_pause(struct history *history);
void history_resume(struct history *history);
DEFINE_AUTO(struct history, history_resume)

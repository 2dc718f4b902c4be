/* The state of an open volume: which objects it knows, and the newest version seen of each. */
#pragma once

#include "client-module/store/nfs/opens.h"
#include "client-module/volume/alarms.h"
#include "client-module/volume/behind/burst.h"
#include "client-module/volume/cached/cached.h"
#include "client-module/volume/lease/leases.h"
#include "client-module/volume/lease/opens.h"
#include "client-module/volume/offline/drafts.h"
#include "client-module/volume/offline/pins.h"
#include "client-module/volume/publisher.h"
#include "client-module/volume/standing.h"
#include "client-module/volume/update/numbers.h"
#include "format/snapshot.h"
#include "format/stage.h"
#include "object/bucket.h"
#include "object/view.h"

#include <limits.h>

enum {
    NEAR_CALLS = 64
};

struct dir_name;
struct object;

struct volume {
    struct store store;
    const struct keyring *keyring;
    struct volume_facts facts;
    char principal[256]; /* as whom the server has the caller act here */
    _Atomic uint64_t writer_id;
    _Atomic uint64_t mount_id; /* by which the server knows its leases and its numbers */
    int64_t actimeo_ns;
    _Atomic int slow_calls;      /* timed in a row; see volume_is_near */
    _Atomic unsigned savings[2]; /* by compression, in reads and in writes; see pace.h */
    struct cache cache;
    struct view_env env;
    /* These two are borrowed, may be NULL, and are never used under the lock. */
    struct published *published;
    struct ledger *ledger;          /* without it, nothing is held against either */
    _Atomic uint64_t restore_start; /* the published ledger's, as the objects have followed it */
    struct publisher publisher;
    struct shown_snapshot *snapshot; /* snapshot/store.h; NULL for the live volume */
    bool has_no_prefetch;
    struct prefetch *prefetch;              /* prefetch.h */
    struct behind *behind;                  /* behind.h; NULL if it never runs behind */
    struct replay *replay;                  /* replay.h; NULL unless it serves to deliver a spool */
    int spool_folder;                       /* or -1 */
    uint8_t damaged_spool[OBJECT_ID_BYTES]; /* the id of one whose damage only a key shows */
    _Atomic bool has_been_refused;          /* a spool of this mount's is held */
    _Atomic bool has_gone;                  /* from the server, as the log has been told */
    _Atomic bool has_given_up;              /* as it leaves, so nothing more is sent */

    struct store_ops cached_ops; /* the store's, once it has a disk cache */
    struct cached cached;
    struct pins pins;
    struct drafts drafts;
    /* These are for backlog.c. */
    _Atomic uint64_t replayed; /* the serial that its delivery has reached */
    _Atomic bool has_backlog;
    _Atomic bool lacks_drafts; /* of some of it, so nothing may be read from the server meanwhile */
    _Atomic bool hides_backlog; /* of some that is pinned, so nothing works offline */
    _Atomic uint64_t backlogs_ended;
    _Atomic uint64_t explained_miss; /* attempt.c logs one for each of those */

    /* Converts the blocks of ranges that are being sealed. If NULL, no file inherits a seal. */
    int (*finish_sealing)(struct object *object);

    pthread_mutex_t lock; /* guards what follows, and every object; never held across I/O */
    struct object *objects;
    struct object *order; /* those that have a version, least recently used first */
    size_t version_bytes;
    size_t version_limit_bytes;
    uint64_t outside_edits;
    struct own_standing standing;
    struct history_summary history; /* as the server last gave it */
    int64_t explains_room_ns;       /* not before then */
    struct alarms alarms;
    struct vacated_name *vacated; /* vacated.h; the newest first */
    struct numbering numbering;
    struct leases leases;
    struct burst burst;
    struct opens opens;
    pthread_cond_t closed; /* an open has stopped being local */
};

struct object {
    struct store_object base;
    struct volume *volume;       /* constant */
    uint8_t id[OBJECT_ID_BYTES]; /* constant */
    bool is_directory;           /* constant */
    bool is_stand_in;            /* constant */
    _Atomic bool guarded;        /* as of the last open */
    _Atomic bool is_guard_known; /* there has been such an open */
    _Atomic bool is_kept;        /* it has no name, and can get one */
    _Atomic bool mine;
    bool alarmed;
    struct nfs_fh fh; /* empty until the server has it */
    unsigned references;

    /* The newest state seen. The version itself may be evicted, but these stay. */
    uint64_t generation;
    uint8_t digest[DIGEST_BYTES];
    struct version *version;
    int64_t seen_ns;      /* when the generation last rose */
    int64_t confirmed_ns; /* when the latest request that confirmed it was sent */
    uint64_t outside_edits;
    int64_t swept_ns; /* strays.h */

    struct page *writable; /* the ranges that came with `guarded`, or NULL */

    /* What programs see in place of the version, until the server has it (behind.h); or NULL. */
    struct version *draft;
    /* For behind/backlog.c. */
    _Atomic bool is_in_backlog;
    _Atomic bool is_orphan; /* it has lost its name offline, and lives on only here */

    _Atomic bool is_unfound; /* if it has no handle, its name may lead to one */
    struct object *next_in_backlog;
    _Atomic unsigned locking_opens;
    _Atomic int64_t recovers_from_ns; /* its path, after that has failed */

    struct lease lease;
    _Atomic uint64_t lease_checked_at; /* a position of the published ledger */
    int64_t unleasable_until_ns;
    uint64_t made_in_burst;
    uint64_t upgraded_in_burst; /* the last in which its write lease was asked for ahead */
    unsigned local_opens;
    unsigned writing_opens;
    _Atomic uint64_t strays;      /* rises when changes to it have gone to a copy, or are held */
    _Atomic unsigned stale_opens; /* writing ones from before that; then its bytes cannot change */
    unsigned losses;              /* of its names, that are under way */
    uint64_t fetched_edits;       /* outside_edits when its contents were last asked for whole */

    /* Where it was last found, for messages, prefetching and the spool. */
    uint64_t position;
    uint8_t parent_id[OBJECT_ID_BYTES];
    char *name;
    bool has_stored_name;
    uint8_t
        stored_name[NAME_HASH_BYTES]; /* which only a header of that directory could give again */

    UT_hash_handle hh;
    struct object *prev, *next;
};

static inline struct volume *volume_of(struct store *store)
{
    return (struct volume *)store;
}

static inline struct object *object_of(struct store_object *object)
{
    return (struct object *)object;
}

/* The earliest confirmation that satisfies the age. */
int64_t volume_since(const struct volume *volume, enum store_age age);
/* Notes how long a call took that carried little. */
void volume_time_call(struct volume *volume, int64_t took_ns);
/* Whether one of the last few round trips cost next to nothing. */
bool volume_is_near(const struct volume *volume);
/* Drops every version and name. An object that is held keeps its generation and digest. */
void volume_forget_objects(struct volume *volume);

/* Drops versions now and from now on, to keep within this. */
void volume_limit_versions(struct volume *volume, size_t limit_bytes);
/* Whether nothing but the volume itself holds any of its objects. */
bool volume_is_unused(struct volume *volume);
/* After a restore: takes whatever the server shows of each object next. */
void volume_give_up_states(struct volume *volume);

/* A reference to a known object, or NULL. */
struct object *object_find(struct volume *volume, const uint8_t id[OBJECT_ID_BYTES]);
/*
 * Finds or adds the object that a reply described, and accepts the version or, after another round
 * trip, a later one. A refusal is the caller's to report, with object_refuse.
 */
MUST_CHECK int object_adopt(struct volume *volume, struct version *version, const struct nfs_fh *fh,
                            int64_t sent_ns, struct object **out);
/* The same for an object that this mount has just created. */
MUST_CHECK int object_adopt_new(struct volume *volume, struct version *version,
                                const struct nfs_fh *fh, int64_t sent_ns, struct object **out);
/* The same for a version that the ledger has as the latest. It confirms nothing. */
MUST_CHECK int object_adopt_cached(struct volume *volume, struct version *version,
                                   const struct nfs_fh *fh, struct object **out);
/*
 * An object with a random id, no handle and no version, so that the kernel can be given the name of
 * a damaged one and then delete it. NULL if out of memory.
 */
struct object *object_stand_in(struct volume *volume, bool is_directory);
void object_hold(struct object *object);
void object_release(struct object *object);
DEFINE_AUTO(struct object, object_release)

struct nfs_fh object_handle(struct object *object);
/* After a change of its name, and after a look-up, which a draft may have overtaken. */
void object_set_name(struct object *object, const struct object *parent,
                     const struct dir_name *name);
/* Adds the stored name, if the object has that name. */
void object_confirm_name(struct object *object, const struct object *parent,
                         const struct dir_name *name);
void object_found_at(struct object *object, const struct object *parent,
                     const struct dir_entry *entry);

/* A reference to the directory that it was last found in, or NULL. The name may be empty. */
struct object *object_parent(struct object *object, char name[NAME_MAX + 1]);
bool object_has_draft(struct object *object);

/* For behind/. The first two need the volume's lock held. */
void object_rename(struct object *object, const struct object *parent, const struct dir_name *name);
void object_set_draft(struct object *object, struct version *draft);
/* A new object that only this mount has, leased like its directory. NULL if out of memory. */
struct object *object_make_behind(const struct object *directory, const struct version *version);
/* The server has it now. The handle may be empty. */
void object_made(struct object *object, const struct nfs_fh *fh, const struct lease_grant *grant);
/* It was made and removed in one batch, and this is its last state. */
void object_never_stored(struct object *object, struct version *last);
/* Does nothing if it has another by now. */
void object_drop_draft(struct object *object, const struct version *draft);
/* Its drafts have not reached the server as they were. The handle may be empty. */
void object_start_afresh(struct object *object, struct nfs_fh fh, bool has_strayed);

/* Makes it stale. */
void object_lose(struct object *object);

/* A reference to its draft or version, if that is leased or was confirmed at since_ns or later. */
struct version *object_version(struct object *object, int64_t since_ns);
/* Starts from the object's cached version, however old. */
struct view view_of(struct object *object);
/* Moves to the object's version if that was confirmed at since_ns or later. */
bool view_catch_up(struct view *view, int64_t since_ns);
void object_attr(struct object *object, const struct version *version, struct store_attr *out);
uint64_t object_inode_number(const struct volume *volume, const uint8_t id[OBJECT_ID_BYTES]);

/* What was known when a request left. Its reply may be no older. */
struct asked {
    int64_t sent_ns;
    uint64_t generation; /* UINT64_MAX if the ledger cannot be read; 0 for our own update */
};

/* Reads the ledger. */
struct asked object_ask(struct object *object);
/* Takes in a version from the server. STORE_DAMAGED if it contradicts what was seen before. */
MUST_CHECK int object_accept(struct object *object, struct version *version, struct asked asked);

/*
 * Raises an alarm for an object, or with an entry its child, and returns STORE_DAMAGED.
 * object_refuse does so for a refusal, explains VERDICT_NEWER_FORMAT and turns it into -EIO, and
 * passes other results on.
 */
MUST_CHECK int object_alarm(struct object *object, const struct dir_entry *child, const char *why);
MUST_CHECK int object_refuse(struct object *object, const struct dir_entry *child, int result,
                             const char *what);
/* object_refuse for an object that may not be in memory. */
void volume_alarm_by_id(struct volume *volume, const uint8_t id[OBJECT_ID_BYTES],
                        enum verdict verdict);
/* Logs an error about the object. */
void object_log_error(struct object *object, const char *text);
/* Like object_alarm's path: cut short at the front if it is too long. */
const char *object_path(struct object *object, char *buffer, size_t capacity);

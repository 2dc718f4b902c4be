/*
 * What the FUSE layer needs from the storage below it. An encrypted volume implements this, and so
 * does a plain export.
 *
 * Everything is thread-safe, and may block on the network unless it says otherwise. A store keeps
 * one store_object for each object, so pointers can be compared. Objects that are returned carry a
 * reference. -ESTALE means that the object has gone from the server. A store checks no permissions
 * of its own; it passes on the server's refusals.
 */
#pragma once

#include "common/buffer.h"

#include <sys/stat.h>
#include <sys/statvfs.h>

enum {
    STORE_IO_BYTES_MAX = 1024 * 1024, /* in one read; every store takes writes of this size too */
    STORE_WRITE_BYTES_MAX = 2 * STORE_IO_BYTES_MAX,
    STORE_EXTENTS_MAX = 14, /* in one write */
    STORE_XATTRS_MAX = 2,   /* in one change */
    STORE_ID_BYTES = 16,
};

/*
 * Bytes have failed verification, or the server says that they are absent. -EIO proves nothing of
 * the kind: the server failed a call. Programs get EIO for both.
 */
#define STORE_DAMAGED (-EUCLEAN)

/* The store's own xattrs, which are read-only and left out of listings. */
#define STORE_OWN_XATTRS "system.rtnfs."

/*
 * One that names a file to the policy service: volume id 32,
 * object id 16, length in blocks 8, and the owning principal.
 */
#define STORE_IDENTITY_XATTR STORE_OWN_XATTRS "object"

/* Reading this one, which is empty, has every mount find out that the file has got rules. */
#define STORE_RECALL_XATTR STORE_OWN_XATTRS "recall"

/*
 * After this one is read, nothing that the volume or snapshot has cached counts as recent. It is
 * the nanoseconds 8 for which the kernel may still go by older answers.
 */
#define STORE_DOUBT_XATTR STORE_OWN_XATTRS "doubt"

/*
 * Object id 16; a digest 32 of that and the stored blocks; their oldest epoch 4; the number 8 of
 * the snapshot that it lies in, or zero; a byte that is 1 if it has rules, had them in that
 * snapshot, or the server will not say; one that is 1 if it has sealed ranges; and one that is 1
 * if the mount's principal owns it.
 */
#define STORE_STATE_XATTR STORE_OWN_XATTRS "state"

/* How old an answer may be. */
enum store_age {
    STORE_AGE_NOW,    /* ask the server */
    STORE_AGE_RECENT, /* confirmed by the server within actimeo */
    STORE_AGE_ANY,    /* whatever is cached; ask only if nothing is */
    STORE_AGE_CACHED, /* like RECENT, but -EWOULDBLOCK rather than ask */
};

struct store_settings {
    int64_t actimeo_ns;
    size_t cache_bytes;
};

/* Only update_queue.c looks inside. */
struct update_queue {
    pthread_mutex_t lock;   /* guards all below, and the updates; never held across I/O or a copy */
    pthread_cond_t changed; /* an update has left, or a copy has ended */
    struct update *updates; /* the oldest first */
    uint64_t last_serial;   /* of a buffered write */
    bool is_copying;        /* a thread is adding to the last buffer, and has that to itself */
};

#define UPDATE_QUEUE_INIT                                                                          \
    {                                                                                              \
        PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER                             \
    }

/* The first member of an implementation's own object. */
struct store_object {
    struct store *store; /* that it belongs to */
    void *user;          /* the caller's; NULL whenever it holds no reference */
    const uint8_t *id;   /* STORE_ID_BYTES, or NULL in a store that has only inode numbers */
    struct update_queue queue;
};

struct store_attr {
    struct stat stat;
    bool mine;              /* the mount's principal owns it on the server */
    bool editable;          /* it does not, but may change it as an editor */
    bool guarded;           /* when last opened it had block ACLs, so any block may be denied */
    uint64_t outside_edits; /* differs whenever another client may have changed the contents */
    int64_t expires_ns;     /* when this stops being recent, by clock_now_ns */
};

struct store_found {
    struct store_object *object;
    struct store_attr attr;
    int64_t name_expires_ns; /* also set with -ENOENT, for the name's absence */
    /* With STORE_DAMAGED: the name exists, and it is what it leads to that is damaged. */
    mode_t damaged_type;
};

enum store_field {
    STORE_MODE = 1,
    STORE_UID = 2,
    STORE_GID = 4,
    STORE_SIZE = 8,
    STORE_ATIME = 16,
    STORE_MTIME = 32,
    STORE_CTIME = 64,
};

struct store_xattr {
    const char *name;
    struct span value;
    bool remove;
    int flags; /* XATTR_CREATE: must be absent. XATTR_REPLACE: must be present. */
};

struct store_change {
    unsigned fields;
    mode_t mode; /* permission bits only */
    uid_t uid;
    gid_t gid;
    uint64_t size;
    struct timespec atime, mtime, ctime;
    unsigned xattr_count;
    struct store_xattr xattrs[STORE_XATTRS_MAX];
};

/* A file held open on the server, which keeps it even once it has no name. */
struct store_open;

struct store_lock {
    uint64_t owner; /* the same owner never conflicts with itself, through any open of a file */
    int type;       /* F_RDLCK, F_WRLCK or F_UNLCK */
    uint64_t first;
    uint64_t last; /* inclusive, and under INT64_MAX */
};

struct store_connection {
    bool is_up;
    int64_t silent_ns; /* for which calls have waited with no sign of the server */
};

/* What suits the path to the server now. */
struct store_pace {
    size_t request_bytes; /* at most, in one read or write; a power of two, from 32 KiB */
    size_t stream_bytes;  /* for one stream to have asked for at once */
    size_t mount_bytes;   /* and for all of them */
};

struct store_new {
    mode_t type; /* S_IFREG and so on */
    dev_t rdev;
    const char *target;          /* of a symbolic link */
    struct store_change initial; /* has every field but the size */
    struct store_open *open;     /* if not NULL, a new regular file is left open through it */
    const uint8_t *id;           /* NULL for one of the store's choosing */
};

struct store_extent {
    uint64_t offset;
    struct span data;
    const uint8_t *changed; /* NULL, or a flag for each byte: one without it is not written */
};

/*
 * The extents never overlap. Either none has flags, or all have, and STORE_IO_BYTES_MAX at most
 * between them. The change follows them, and has neither size nor xattrs.
 */
struct store_write {
    struct store_object *object;
    bool append; /* one extent, which goes to the true end; its offset is a guess */
    unsigned extent_count;
    struct store_extent extents[STORE_EXTENTS_MAX];
    struct store_change change;
};

struct store_entry {
    uint64_t cookie; /* resumes after this entry; above 2 and below 2^63 */
    uint64_t ino;
    mode_t type;
    char *name;
};

struct store_listing {
    struct store_entry *entries;
    size_t count;
    size_t capacity;
    bool at_end;
};

struct store;

struct store_ops {
    /* No reference may be left. The client stays the caller's. */
    void (*free)(struct store *store);
    /* These two never block. */
    void (*hold)(struct store *store, struct store_object *object);
    void (*release)(struct store *store, struct store_object *object);

    /* Drops all that is cached of names and contents. Only in a store that has keys. */
    void (*forget)(struct store *store);

    /* Never blocks. */
    struct store_connection (*connection)(struct store *store);
    /* Never blocks, and takes no lock. */
    struct store_pace (*pace)(struct store *store, bool for_writes);
    /* From now on a call gives up on a lost server, with -ETIMEDOUT. So do those that wait. */
    void (*stop_waiting)(struct store *store);

    /* Finds out whether the mount's role has changed. NULL in a store that has no roles. */
    int (*recheck)(struct store *store);

    int (*statfs)(struct store *store, struct statvfs *out);
    int (*getattr)(struct store *store, struct store_object *object, enum store_age age,
                   struct store_attr *out);
    /* What the server allows, of R_OK, W_OK and X_OK: zero or -EACCES. */
    int (*access)(struct store *store, struct store_object *object, int wanted);
    int (*change)(struct store *store, struct store_object *object,
                  const struct store_change *change);
    /* The caller frees *out. */
    int (*readlink)(struct store *store, struct store_object *object, char **out);
    /* The caller frees *out. With no name it gets all the names, each ending in NUL. */
    int (*getxattr)(struct store *store, struct store_object *object, enum store_age age,
                    const char *name, uint8_t **out, size_t *size);

    int (*lookup)(struct store *store, struct store_object *directory, const char *name,
                  enum store_age age, struct store_found *out);
    /*
     * An object on which everything fails, to show for a damaged one so that its name can
     * be removed. NULL if out of memory. Only in a store whose lookups report damage.
     */
    struct store_object *(*stand_in)(struct store *store, bool is_directory);
    /* Adds entries that follow the cookie, zero for the start: at least one, unless at_end. */
    int (*list)(struct store *store, struct store_object *directory, uint64_t cookie,
                struct store_listing *out);
    /* Tries to make lookups of these entries succeed from the cache. */
    void (*preload)(struct store *store, struct store_object *directory,
                    const struct store_entry *entries, size_t count);
    int (*create)(struct store *store, struct store_object *directory, const char *name,
                  const struct store_new *what, struct store_found *out);
    int (*link)(struct store *store, struct store_object *object, struct store_object *directory,
                const char *name);
    int (*remove)(struct store *store, struct store_object *directory, const char *name,
                  bool is_directory);
    int (*rename)(struct store *store, struct store_object *from, const char *from_name,
                  struct store_object *to, const char *to_name, bool may_replace);

    /* Swaps the objects of two names. NULL, or -EINVAL, where that cannot be done. */
    int (*exchange)(struct store *store, struct store_object *from, const char *from_name,
                    struct store_object *to, const char *to_name);

    /*
     * Lets a file that was just made and opened be linked once after it has lost its name, for as
     * long as that open lasts. NULL in a store that cannot.
     */
    int (*keep)(struct store *store, struct store_object *file);

    /* access is R_OK, W_OK or both. It holds nothing until open or create. NULL if out of memory.
     */
    struct store_open *(*open_new)(struct store *store, int access);
    /* Drops the locks that were taken through it, and closes it. */
    void (*open_free)(struct store_open *open);
    /* Opens on the server and refreshes the attributes. With will_read it may fetch data too. */
    int (*open)(struct store *store, struct store_object *object, struct store_open *open,
                bool will_read);

    /* Never waits for the lock: -EAGAIN if another owner is in the way. */
    int (*lock_set)(struct store_open *open, const struct store_lock *lock);
    /*
     * The same for a lock that outlives the open. It lasts until *holder is freed, or until it is
     * lost, which fails nothing. -EOPNOTSUPP if the server has no such lock.
     */
    int (*lock_keep)(struct store_open *open, const struct store_lock *lock,
                     struct store_open **holder);
    /* Replaces *lock with one that is in its way, or sets its type to F_UNLCK. */
    int (*lock_test)(struct store_open *open, struct store_lock *lock);
    /* Whether the owner may hold any lock on this file. Never blocks. */
    bool (*lock_held)(struct store_open *open, uint64_t owner);
    /*
     * Whether the server has lost a lock that was taken through this open. Lock calls on it give
     * -EIO from then on, though an unlock takes effect. Never blocks.
     */
    bool (*lock_lost)(struct store_open *open);

    /* Offset and size are multiples of 4,096. Short only at the end of the file. */
    int (*read)(struct store *store, struct store_object *object, uint64_t offset, size_t size,
                uint8_t *out, size_t *got);
    /*
     * For update_queue.c, with the write's place in the queue. It runs beside the other writes, and
     * waits there as far as it must. It may alter the write.
     */
    int (*write)(struct store *store, struct update *update, struct store_write *write);
    /* These count references to what the store proposes, if it does. They take no lock. */
    void (*hold_proposal)(void *proposal);
    void (*release_proposal)(void *proposal);
    /*
     * For a guarded object: whether these bytes could be written when it was opened. Never blocks.
     * NULL in a store that has no guarded objects.
     */
    bool (*was_writable)(struct store *store, struct store_object *object, uint64_t offset,
                         size_t size);
    /*
     * Waits until the server has, or has refused, every change that has returned. NULL in a store
     * that never returns before that.
     */
    int (*drain)(struct store *store);
    /* Drains, and makes what has been written durable. */
    int (*sync)(struct store *store, struct store_object *object);
    /* mode is 0, FALLOC_FL_KEEP_SIZE, or that with FALLOC_FL_PUNCH_HOLE. */
    int (*fallocate)(struct store *store, struct store_object *object, int mode, uint64_t offset,
                     uint64_t length);
    /* whence is SEEK_DATA or SEEK_HOLE. */
    int (*seek)(struct store *store, struct store_object *object, int whence, uint64_t offset,
                uint64_t *out);
};

/* The first member of an implementation's own state. */
struct store {
    const struct store_ops *ops;
    struct nfs_client *client; /* for the implementation, and for tools that know it */
    struct store_object *root; /* the store holds its own reference */
    pthread_mutex_t join_lock; /* update_queue.c; comes before a queue's lock */
    uint64_t size_max;
    bool is_read_only;            /* it has no ops that change anything */
    bool is_temporary;            /* a snapshot that a command has taken for itself */
    bool small_writes;            /* of STORE_IO_BYTES_MAX at most */
    bool writes_durably;          /* so sync only checks that the server still has it all */
    _Atomic bool changes_nothing; /* by its role, that is, but what it is still making */
    _Atomic bool is_shared;       /* among editors, of whom the mount's principal is one */
    _Atomic int64_t doubt_ns;     /* nothing confirmed before this counts as recent */
};

/* Calls an op of the object's own store, since one mount can show several. */
#define STORE_CALL(op, object, ...)                                                                \
    ((object)->store->ops->op((object)->store, (object), ##__VA_ARGS__))

static inline int store_drain(struct store *store)
{
    return store->ops->drain ? store->ops->drain(store) : 0;
}

/* Whether a block was refused: by the server, or because it is sealed to other people. */
static inline bool store_is_denial(int result)
{
    return result == -EACCES || result == -EKEYREJECTED;
}

/* What stands for an object in a log that other people may read. */
struct store_alias {
    char text[sizeof "object " + 2 * (size_t)STORE_ID_BYTES];
};

struct store_alias store_alias_of(const uint8_t id[STORE_ID_BYTES]);

/* Copies the name. */
MUST_CHECK int store_listing_add(struct store_listing *listing, uint64_t cookie, uint64_t ino,
                                 mode_t type, const char *name);
void store_listing_clear(struct store_listing *listing);

/* For an extent that has flags: copies those of its bytes from `first` on that have one. */
void store_extent_merge(const struct store_extent *extent, size_t first, size_t size, uint8_t *out);

/* Applies the change's fields, but not its xattrs. */
void store_change_apply(const struct store_change *change, struct stat *stat);
/* Makes one change of two, neither of which has a size or xattrs. */
void store_change_merge(struct store_change *into, const struct store_change *later);
/* A change that sets the given times to the present. */
struct store_change store_change_now(unsigned time_fields);

/* The objects and names that a plain store knows. Nothing here waits for the network. */
#pragma once

#include "client-module/nfs/ordinary.h"
#include "client-module/store/nfs/opens.h"

#include <uthash.h>

struct plain_object {
    struct store_object base;
    struct nfs_fh fh;
    uint64_t id; /* never used again, so names need hold no reference to their directory */

    /* The rest is under the store's lock. */
    unsigned references;
    struct nfs_attr attr;
    int64_t expires_ns;
    uint64_t outside_edits;
    int access;
    int64_t access_expires_ns;

    unsigned editors;  /* our own changes in flight */
    int64_t edited_ns; /* when one last ended */
    int64_t made_ns;   /* if we made this directory: it had no names then */

    uint64_t writes;    /* that the server has taken */
    uint64_t committed; /* how many of those a COMMIT has covered */
    uint8_t verifier[NFS_VERIFIER_BYTES];
    bool writes_lost;

    UT_hash_handle hh;
};

struct plain {
    struct store base;
    struct store_settings settings;
    uint64_t write_bytes; /* the export's MaxWrite */

    pthread_mutex_t lock;         /* guards all below */
    struct plain_object *objects; /* by handle */
    uint64_t last_id;
    struct plain_name *names; /* the least recently confirmed first */
    size_t name_bytes;
    int64_t forgotten_ns; /* every name that was confirmed later is still cached */
    bool knows_uid;
    uid_t uid; /* ours, on the server */
};

static inline struct plain *plain_of(struct store *store)
{
    return (struct plain *)store;
}

static inline struct plain_object *plain_object_of(struct store_object *object)
{
    return (struct plain_object *)object;
}

/* What the server said of an object, in reply to a call that was begun at asked_ns. */
struct sighting {
    int64_t asked_ns;
    struct nfs_fh fh;
    struct nfs_attr attr;
};

/* Finds or makes the object, with a reference. NULL if out of memory. */
struct plain_object *cache_object(struct plain *plain, const struct sighting *seen);
void cache_hold(struct store *store, struct store_object *object);
void cache_release(struct store *store, struct store_object *object);

void cache_observe(struct plain *plain, struct plain_object *object, const struct sighting *seen);
void cache_attr(struct plain *plain, const struct plain_object *object, struct store_attr *out);
/* Whether something that expires then will do. */
bool cache_suffices(const struct plain *plain, enum store_age age, int64_t expires_ns);

/* A change of our own to an object, with its attributes from either side of it. */
struct edit {
    struct plain *plain;
    struct plain_object *object;
    int64_t asked_ns;
    bool sets_size;
    struct nfs_attr before, after; /* a mode of zero means that the call did not get so far */
};

struct edit edit_begin(struct store *store, struct store_object *object);
void edit_end(struct edit *edit);

/* Returns zero, -ENOENT, or -EWOULDBLOCK if the cache cannot say. */
MUST_CHECK int cache_lookup(struct plain *plain, const struct plain_object *directory,
                            const char *name, enum store_age age, struct store_found *out);
/* Records what a LOOKUP or READDIR found, unless we have since changed the directory. */
void cache_observe_name(struct plain *plain, const struct plain_object *directory, const char *name,
                        struct plain_object *object, int64_t asked_ns);
/* Records a name that we made, or with NULL removed. What it named before is expired. */
void cache_set_name(const struct edit *directory, const char *name, struct plain_object *object);
/* For a name that may or may not have changed. */
void cache_forget_name(const struct edit *directory, const char *name);
void cache_forget_all_names(struct plain *plain);

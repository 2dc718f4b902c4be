/*
 * A volume's opens and their locks. Under a lease an open is *local*: the server hears nothing of
 * it. It is made *real* before the lease is given back, before the file loses a name or is locked,
 * and once it is a second old. Thread-safe.
 */
#pragma once

#include "client-module/nfs/open.h"
#include "client-module/store/store.h"

struct lease_list;
struct object;
struct volume;

struct opens {
    pthread_mutex_t opening;   /* held while any are made real; comes before the volume's lock */
    struct volume_open *local; /* under the volume's lock; the oldest first */
    unsigned local_locks;      /* of those, the ones that stand for a lock */
};

/* For a call that opens the file. Follow it with open_note_real. */
struct nfs_open *open_on_server(struct store_open *open);
void open_note_real(struct store_open *open, struct object *object);
/* Returns whether the object's lease allows it. Never blocks. */
bool open_locally(struct store_open *open, struct object *object);
/* For a file that is made behind, or opened offline. Needs the volume's lock held. */
void open_made(struct store_open *open, struct object *object);
int open_access(const struct store_open *open);
struct store_object *open_object(const struct store_open *open);

/*
 * Those on one of these objects, or with NULL on any, that were opened by that time, and whose
 * files the server has. One that the server refuses stays as one whose lease was lost.
 */
MUST_CHECK int opens_make_real(struct volume *volume, const struct lease_list *objects,
                               int64_t by_ns);
/* Before the file, which may be NULL, loses a name. Gives it back, and makes new opens of it real.
 */
struct object *opens_begin_loss(struct object *object);
void opens_end_loss(struct object *object);
DEFINE_AUTO(struct object, opens_end_loss)
/* Makes the file's present opens real. */
MUST_CHECK int opens_keep_alive(struct object *object);

/* The members of struct store_ops. */
struct store_open *volume_open_new(struct store *store, int access);
void volume_open_free(struct store_open *open);
DEFINE_AUTO(struct store_open, volume_open_free)
MUST_CHECK int volume_lock_set(struct store_open *open, const struct store_lock *lock);
MUST_CHECK int volume_lock_keep(struct store_open *open, const struct store_lock *lock,
                                struct store_open **holder);
MUST_CHECK int volume_lock_test(struct store_open *open, struct store_lock *lock);
bool volume_lock_held(struct store_open *open, uint64_t owner);
bool volume_lock_lost(struct store_open *open);

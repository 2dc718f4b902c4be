/*
 * The members of struct store_ops for opens and their locks, which are the same in every store on
 * an NFS server. A store_open is an nfs_open.
 */
#pragma once

#include "client-module/nfs/open.h"
#include "client-module/store/store.h"

static inline struct nfs_open *nfs_open_of(struct store_open *open)
{
    return (struct nfs_open *)open;
}

struct store_open *opens_new(struct store *store, int access);
void opens_free(struct store_open *open);
DEFINE_AUTO(struct store_open, opens_free)

MUST_CHECK int opens_lock_set(struct store_open *open, const struct store_lock *lock);
MUST_CHECK int opens_lock_keep(struct store_open *open, const struct store_lock *lock,
                               struct store_open **holder);
MUST_CHECK int opens_lock_test(struct store_open *open, struct store_lock *lock);
bool opens_lock_held(struct store_open *open, uint64_t owner);
bool opens_lock_lost(struct store_open *open);

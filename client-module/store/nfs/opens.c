#include "client-module/store/nfs/opens.h"

static struct nfs_lock nfs_lock_of(const struct store_lock *lock)
{
    return (struct nfs_lock){lock->owner, lock->type, lock->first, lock->last};
}

struct store_open *opens_new(struct store *store, int access)
{
    return (struct store_open *)nfs_open_new(store->client, access);
}

void opens_free(struct store_open *open)
{
    nfs_open_free(nfs_open_of(open));
}

int opens_lock_set(struct store_open *open, const struct store_lock *lock)
{
    const struct nfs_lock wanted = nfs_lock_of(lock);

    return nfs_lock_set(nfs_open_of(open), &wanted);
}

int opens_lock_keep(struct store_open *open, const struct store_lock *lock,
                    struct store_open **holder)
{
    const struct nfs_lock wanted = nfs_lock_of(lock);
    struct nfs_open *made;
    const int result = nfs_lock_keep(nfs_open_of(open), &wanted, &made);

    /* Here that stands for NFS4ERR_BAD_RANGE: the server has no locks so far out. */
    TRY(result == NFS_CONFLICT ? -EOPNOTSUPP : result);
    *holder = (struct store_open *)made;
    return 0;
}

int opens_lock_test(struct store_open *open, struct store_lock *lock)
{
    struct nfs_lock found = nfs_lock_of(lock);

    TRY(nfs_lock_test(nfs_open_of(open), &found));
    *lock = (struct store_lock){found.owner, found.type, found.first, found.last};
    return 0;
}

bool opens_lock_held(struct store_open *open, uint64_t owner)
{
    return nfs_lock_held(nfs_open_of(open), NULL, owner);
}

bool opens_lock_lost(struct store_open *open)
{
    return nfs_lock_lost(nfs_open_of(open));
}

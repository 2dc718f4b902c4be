#include "ganesha-fsal/lock.h"

#include "common/cleanup.h"

#include <assert.h>
#include <string.h>
#include <utlist.h>

enum {
    BUCKETS = 251
};

/* Claims live in their callers' memory, so locking allocates nothing and cannot fail. */
static struct bucket {
    pthread_mutex_t mutex;
    pthread_cond_t released;
    struct lock_claim *claims; /* under mutex: granted and waiting, oldest first */
} buckets[BUCKETS] = {
    [0 ... BUCKETS - 1] = {PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER, NULL},
};

bool inode_key_equal(struct inode_key a, struct inode_key b)
{
    return a.fileid == b.fileid && a.fsid_major == b.fsid_major && a.fsid_minor == b.fsid_minor;
}

static bool is_blocked(const struct bucket *bucket, const struct lock_claim *claim)
{
    for (const struct lock_claim *older = bucket->claims; older != claim; older = older->next)
        if (inode_key_equal(older->key, claim->key) &&
            (older->mode != claim->mode || claim->mode == LOCK_ALONE))
            return true;
    return false;
}

static void claim_take(struct lock_claim *claim)
{
    struct bucket *bucket = &buckets[claim->key.fileid % BUCKETS];
    WITH_LOCK(&bucket->mutex);

    DL_APPEND(bucket->claims, claim);
    while (is_blocked(bucket, claim))
        pthread_cond_wait(&bucket->released, &bucket->mutex);
}

static void claim_release(struct lock_claim *claim)
{
    struct bucket *bucket = &buckets[claim->key.fileid % BUCKETS];
    WITH_LOCK(&bucket->mutex);

    DL_DELETE(bucket->claims, claim);
    pthread_cond_broadcast(&bucket->released);
}

static int compare_claims(const void *a, const void *b)
{
    const struct lock_claim *first = a;
    const struct lock_claim *second = b;

    return memcmp(&first->key, &second->key, sizeof first->key);
}

void lock_set_add(struct lock_set *set, struct inode_key key)
{
    for (unsigned i = 0; i < set->count; i++)
        if (inode_key_equal(set->claims[i].key, key))
            return;
    assert(set->count < LOCK_SET_MAX);
    set->claims[set->count++].key = key;
}

void lock_claims_take(struct lock_claim *claims, size_t count, enum lock_mode mode)
{
    /* Everybody takes them in the same order, so no two sets wait for each other. */
    qsort(claims, count, sizeof *claims, compare_claims);
    for (size_t i = 0; i < count; i++) {
        claims[i].mode = mode;
        claim_take(&claims[i]);
    }
}

void lock_claims_release(struct lock_claim *claims, size_t count)
{
    while (count)
        claim_release(&claims[--count]);
}

void lock_set_take(struct lock_set *set, enum lock_mode mode)
{
    lock_claims_take(set->claims, set->count, mode);
}

void lock_set_share(struct lock_set *set, struct inode_key key)
{
    lock_set_add(set, key);
    lock_set_take(set, LOCK_READING);
}

void lock_set_release(struct lock_set *set)
{
    lock_claims_release(set->claims, set->count);
    set->count = 0;
}

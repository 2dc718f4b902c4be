#include "client-module/volume/update/numbers.h"

#include "client-module/source/server.h"
#include "client-module/volume/objects.h"

#include <inttypes.h>
#include <stdio.h>

#define LONE_SLOTS (((UINT64_C(1) << NUMBER_SLOTS) - 1) & ~(UINT64_C(1) << SPOOL_SLOT))

struct update_number number_take(struct volume *volume)
{
    struct numbering *numbering = &volume->numbering;
    WITH_LOCK(&volume->lock);

    while (!(LONE_SLOTS & ~numbering->taken))
        pthread_cond_wait(&numbering->freed, &volume->lock);
    const uint8_t slot = __builtin_ctzll(LONE_SLOTS & ~numbering->taken);

    numbering->taken |= UINT64_C(1) << slot;
    numbering->last++;
    return (struct update_number){volume->mount_id, slot, numbering->last, numbering->last};
}

void number_release(struct volume *volume, const struct update_number *number)
{
    if (number->slot == SPOOL_SLOT)
        return;
    WITH_LOCK(&volume->lock);

    volume->numbering.taken &= ~(UINT64_C(1) << number->slot);
    pthread_cond_signal(&volume->numbering.freed);
}

void number_add(struct nfs_call *call, const struct nfs_fh *any, const struct update_number *number)
{
    uint8_t bytes[NUMBER_BYTES];
    struct writer value = writer_of(bytes, sizeof bytes);

    update_number_encode(&value, number);
    nfs_putfh(call, any);
    nfs_setxattr(call, KEY_NUMBER, writer_span(&value));
}

/* NULL if out of memory. */
static struct nfs_call *call_at_root(struct volume *volume, unsigned flags)
{
    struct nfs_call *call = nfs_call_new(volume->store.client, flags);
    const struct nfs_fh root = object_handle(object_of(volume->store.root));

    if (call)
        nfs_putfh(call, &root);
    return call;
}

int numbers_ask(struct volume *volume, uint64_t mount_id, uint64_t out[NUMBER_SLOTS])
{
    AUTO(nfs_call_free) struct nfs_call *call = call_at_root(volume, 0);
    char key[sizeof KEY_APPLIED + 2 * sizeof mount_id];
    struct span value = {0};

    if (!call)
        return -ENOMEM;
    (void)snprintf(key, sizeof key, KEY_APPLIED "%016" PRIx64, mount_id);
    nfs_getxattr(call, key, &value);
    TRY(server_result(nfs_call_run(call)));
    struct reader in = reader_of(value);

    for (unsigned i = 0; i < NUMBER_SLOTS; i++)
        if (reader_u64(&in, &out[i]) < 0)
            return -EIO;
    return 0;
}

void numbers_forget(struct volume *volume, uint64_t mount_id)
{
    AUTO(nfs_call_free) struct nfs_call *call = call_at_root(volume, NFS_CALL_URGENT);
    const uint64_t value = htobe64(mount_id);

    if (!call)
        return;
    nfs_setxattr(call, KEY_FORGET, span_of(&value, sizeof value));
    (void)!nfs_call_run(call);
}

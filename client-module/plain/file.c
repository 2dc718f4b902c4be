/* Reading, space and holes. */
#include "client-module/plain/change.h"

#include <fcntl.h>
#include <string.h>
#include <sys/param.h>

int plain_read(struct store *store, struct store_object *object, uint64_t offset, size_t size,
               uint8_t *out, size_t *got)
{
    bool at_eof = false;

    for (*got = 0; *got < size && !at_eof;) {
        AUTO(nfs_call_free) struct nfs_call *call = plain_call(store, object, NFS_CALL_DROPPABLE);
        const size_t limit = nfs_client_call_limits(store->client).payload_bytes;
        struct span data;
        int error;

        if (!call)
            return -ENOMEM;
        nfs_read(call, offset + *got, MIN(size - *got, limit), &data);
        error = nfs_call_run(call);
        if (error == -E2BIG && limit > nfs_client_call_limits(store->client).payload_bytes)
            continue; /* a restarted server allows less */
        TRY(error);
        at_eof = nfs_call_at_eof(call) || !data.size;
        if (data.size)
            memcpy(out + *got, data.data, data.size);
        *got += data.size;
    }
    return 0;
}

int plain_fallocate(struct store *store, struct store_object *object, int mode, uint64_t offset,
                    uint64_t length)
{
    SCOPED(update_leave) struct update update = {.object = object};

    update_join(store, &update, 1);
    update_wait_first(&update);
    SCOPED(edit_end) struct edit edit = edit_begin(store, object);
    AUTO(nfs_call_free) struct nfs_call *call = edit_call(&edit, 0);

    if (!call)
        return -ENOMEM;
    if (mode & FALLOC_FL_PUNCH_HOLE)
        nfs_deallocate(call, offset, length);
    else if (!mode)
        nfs_allocate(call, offset, length);
    else
        return -EOPNOTSUPP; /* ALLOCATE always extends the file */
    edit_call_end(call, &edit, &(struct settings){0});
    return nfs_call_run(call);
}

int plain_seek(struct store *store, struct store_object *object, int whence, uint64_t offset,
               uint64_t *out)
{
    for (;;) {
        AUTO(opens_free) struct store_open *open = opens_new(store, R_OK);
        AUTO(nfs_call_free) struct nfs_call *call = plain_call(store, object, 0);

        if (!open || !call)
            return -ENOMEM;
        TRY(store->ops->open(store, object, open, false));
        nfs_seek(call, nfs_open_of(open), offset, whence == SEEK_HOLE, out);
        TRY(nfs_call_run(call));
        if (!nfs_call_succeeded(call))
            continue; /* the server restarted between the two */
        if (whence == SEEK_DATA && nfs_call_at_eof(call))
            return -ENXIO;
        return *out >= offset && *out <= INT64_MAX ? 0 : -EIO;
    }
}

/* Lets a file that is about to lose its name be linked again, for O_TMPFILE. */
#include "client-module/source/server.h"
#include "client-module/volume/operations.h"
#include "format/stage.h"

int volume_keep(struct store *store, struct store_object *file)
{
    TRY(opens_keep_alive(object_of(file)));
    AUTO(nfs_call_free) struct nfs_call *call = nfs_call_new(store->client, 0);
    const struct nfs_fh fh = object_handle(object_of(file));

    if (!call)
        return -ENOMEM;
    nfs_putfh(call, &fh);
    nfs_setxattr(call, KEY_KEEP, span_of(NULL, 0));
    TRY(server_result(nfs_call_run(call)));
    object_of(file)->is_kept = true;
    return 0;
}

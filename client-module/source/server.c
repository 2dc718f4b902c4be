#include "client-module/source/server.h"

#include "format/stage.h"

int server_result(int result)
{
    static const int refusals[] = {0,      EACCES, EPERM, EROFS,  ESTALE, ETIMEDOUT, ENOMEM,
                                   ENOSPC, EDQUOT, EFBIG, EMLINK, EINVAL, ENFILE,    EKEYREVOKED};

    for (size_t i = 0; i < COUNT_OF(refusals); i++)
        if (result == -refusals[i])
            return result;
    return -EIO;
}

void server_source_close(struct server_source *server)
{
    if (server->call)
        nfs_call_free(TAKE(server->call));
}

int server_source_prepare(struct server_source *server, struct span *header,
                          struct source_range *ranges, unsigned count)
{
    server_source_close(server);
    struct nfs_call *call = server->call =
        nfs_call_new(server->client, NFS_CALL_CHUNKS | NFS_CALL_DROPPABLE);

    if (!call)
        return -ENOMEM;
    nfs_putfh(call, &server->fh);
    if (server->is_directory && count)
        nfs_lookup(call, DIRECTORY_BODY_NAME);
    if (header)
        nfs_getxattr(call, server->header_key, header);
    for (struct source_range *range = ranges; range < ranges + count; range++)
        nfs_read(call, range->first.at * BLOCK_BYTES, range->count * BLOCK_BYTES, &range->data);
    server->own_ops = nfs_call_added(call);
    server->is_prepared = true;
    return 0;
}

static int server_read(struct source *source, struct span *header, struct source_range *ranges,
                       unsigned count)
{
    struct server_source *server = (struct server_source *)source;

    if (!server->is_prepared)
        TRY(server_source_prepare(server, header, ranges, count));
    server->is_prepared = false;
    const int result = server->call_result = nfs_call_run(server->call);

    if (result == 0 && count && nfs_call_added(server->call) == server->own_ops)
        ranges[count - 1].ends_file = nfs_call_at_eof(server->call);
    if (result == 0 || nfs_call_succeeded(server->call) >= server->own_ops)
        return 0;
    return result == -ENOENT || result == -ENODATA || result == -ECANCELED ? result
                                                                           : server_result(result);
}

static int server_confirm_end(struct source *source, uint64_t offset)
{
    const struct server_source *server = (struct server_source *)source;
    AUTO(nfs_call_free) struct nfs_call *call = nfs_call_new(server->client, 0);
    struct span more = {0};

    if (!call)
        return -ENOMEM;
    nfs_putfh(call, &server->fh);
    if (server->is_directory)
        nfs_lookup(call, DIRECTORY_BODY_NAME);
    nfs_read(call, offset, 1, &more);
    TRY(server_result(nfs_call_run(call)));
    return more.size ? -EIO : 0;
}

struct server_source server_source_of(struct nfs_client *client, const struct nfs_fh *fh,
                                      bool is_directory)
{
    static const struct source_ops ops = {.read = server_read, .confirm_end = server_confirm_end};

    return (struct server_source){
        {&ops, true}, client, *fh, is_directory, .header_key = KEY_HEADER};
}

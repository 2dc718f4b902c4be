/* An object on the server as a source. Each read is one COMPOUND. */
#pragma once

#include "client-module/nfs/call.h"
#include "client-module/source/source.h"

struct server_source {
    struct source source;
    struct nfs_client *client;
    struct nfs_fh fh;
    bool is_directory;
    const char *header_key; /* its value takes the header's place */
    bool is_prepared;

    /* Of the last read. */
    struct nfs_call *call;
    unsigned own_ops;
    int call_result; /* of the whole call, with the caller's operations */
};

struct server_source server_source_of(struct nfs_client *client, const struct nfs_fh *fh,
                                      bool is_directory);
void server_source_close(struct server_source *server);

/* Makes the call of the next read, so that the caller can add operations to its round trip. */
MUST_CHECK int server_source_prepare(struct server_source *server, struct span *header,
                                     struct source_range *ranges, unsigned count);

/*
 * What to make of a call's result. A server may refuse, but an error such as ENOENT or ENXIO would
 * tell a program something about the data, so those become -EIO.
 */
MUST_CHECK int server_result(int result);

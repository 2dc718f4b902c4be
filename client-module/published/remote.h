/* The calls that read and store a volume's published ledger. These block, and verify nothing. */
#pragma once

#include "client-module/nfs/call.h"
#include "client-module/published/edition.h"

struct remote {
    struct nfs_client *client;
    const char *volume_name;
    const char *snapshot_root; /* to read a snapshot's in place of the live one; or NULL */
};

/*
 * Up to `size` bytes, which last as long as *call. The caller frees that, even after a failure.
 * -ENOENT if the index is missing from its directory, and -ENODATA if that is missing too.
 */
MUST_CHECK int remote_read_index(struct remote remote, uint32_t size, struct nfs_call **call,
                                 struct span *out);
MUST_CHECK int remote_read_record(struct remote remote, struct nfs_call **call, struct span *out);
/* Fetches and verifies the segments that the edition lacks. -ENOENT if the server lacks one. */
MUST_CHECK int remote_fill(struct remote remote, struct edition *edition, int cache);

/* As whom the server has the caller act in the volume. */
MUST_CHECK int remote_ask_principal(struct remote remote, char out[256]);
MUST_CHECK int remote_store_segment(struct remote remote, struct span bytes);
/* NFS_CONFLICT unless the stored one has that digest. */
MUST_CHECK int remote_store_index(struct remote remote, struct span bytes,
                                  const uint8_t replaces[DIGEST_BYTES]);

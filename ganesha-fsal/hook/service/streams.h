/* XDR streams that let Ganesha's own codecs read and write a body whose payloads lie apart. */
#pragma once

#include "ganesha-fsal/compat.h"

#include "rpcsec_gss/body.h"

/* A list of buffers that decoded WRITEs borrow. Starts as NULL. */
struct write_data;
void write_data_free(struct write_data *list);

/*
 * Decodes the whole body, with each chunk back in its place. False also if any of it is left.
 * It adds to *writes, even if it fails.
 */
bool stream_decode(const struct body *body, xdrproc_t decode, void *lookahead, void *out,
                   struct write_data **writes);

/* Encoded results, with the data of each READ still in Ganesha's buffer. Starts zeroed. */
struct encoded {
    struct writer xdr;
    size_t count;
    struct rpc_payload payloads[RPC_CHUNKS_MAX];
    struct iovec pieces[RPC_CHUNKS_MAX];
    xdr_uio *buffers[RPC_CHUNKS_MAX]; /* one reference each */
};

/* compound is the same results, or NULL for another procedure. Takes over their buffers. */
bool stream_encode(xdrproc_t encode, void *results, const COMPOUND4res *compound,
                   struct encoded *out);
void encoded_clear(struct encoded *encoded);

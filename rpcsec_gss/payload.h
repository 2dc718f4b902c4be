/* Bulk data in an RPC message, and the limits that both ends keep. */
#pragma once

#include <stddef.h>
#include <sys/uio.h>

enum {
    RPC_MESSAGE_MAX = 4 * 1024 * 1024, /* a whole call or reply, as it is on the wire */
    RPC_CHUNKS_MAX = 128,              /* payloads in one call or reply */
};

/*
 * The bytes of an XDR opaque<>. The arguments hold its length word, but neither its bytes nor their
 * padding. position is the offset in the arguments just after that word.
 */
struct rpc_payload {
    size_t position;
    const struct iovec *pieces;
    size_t count;
};

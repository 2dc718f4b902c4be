/*
 * The plaintext of a wrapped call or reply, and the chunks that follow it
 * (docs/reference/protocol.md).
 */
#pragma once

#include "rpcsec_gss/message.h"
#include "rpcsec_gss/payload.h"

/* A body to send. */
struct draft {
    enum service service;
    uint32_t sequence;
    bool chunks; /* the payloads follow the wrap; only with SERVICE_RT_PRIVACY */
    struct span xdr;
    const struct rpc_payload *payloads; /* at most RPC_CHUNKS_MAX */
    size_t payload_count;
};

struct chunk {
    uint32_t position;
    struct span bytes; /* followed by their padding */
};

/* A body that was received. It borrows the message. */
struct body {
    uint32_t sequence;
    bool chunks_allowed;
    struct span xdr;
    size_t chunk_count;
    struct chunk chunks[RPC_CHUNKS_MAX];
};

size_t payload_size(const struct rpc_payload *payload);

/* The bytes to wrap, and the bytes that follow the wrap. */
size_t body_plain_size(const struct draft *draft);
size_t body_tail_size(const struct draft *draft);

/* Writes the plaintext. Each call draws a new key for the tag. */
MUST_CHECK int body_encode(const struct draft *draft, struct writer *out);
/* -EBADMSG unless the plaintext is well formed and the tail is exactly what it vouches for. */
MUST_CHECK int body_decode(enum service service, struct span plain, struct span tail,
                           struct body *out);

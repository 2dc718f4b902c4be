/* The client's end of one security context: its handshake, and the calls and replies under it. */
#pragma once

#include "rpcsec_gss/client.h"
#include "rpcsec_gss/context.h"

/* Thread-safe once it is open. */
struct channel {
    enum rpc_security security;
    uint32_t program;
    uint32_t version;
    struct context context;
    uint32_t window; /* the server's */
    int64_t lifetime_s;
    size_t handle_size;
    uint8_t handle[AUTH_BODY_MAX]; /* or the whole AUTH_SYS credential */
};

/* A call that is ready for the socket, record mark included. It borrows the request's bytes. */
struct outgoing {
    uint8_t head[4 + CALL_HEADER_MAX];
    struct bytes sealed;
    struct iovec *pieces;
    size_t count;
    size_t size;
};

struct call_numbers {
    uint32_t xid;
    uint32_t sequence;
    enum control control;
};

/* Sequence number 0 is used up by the handshake. */
enum {
    FIRST_SEQUENCE = 1
};

/*
 * Needs the socket to itself, for a bounded time. A probe is one empty call, which shows that the
 * server really has the service. The channel needs clearing even on failure.
 */
MUST_CHECK int channel_open(struct channel *channel, int fd, const struct rpc_settings *settings,
                            bool probe, struct fault *fault);
void channel_clear(struct channel *channel);

/* out starts zeroed, and needs clearing even on failure. */
MUST_CHECK int channel_encode(struct channel *channel, const struct call_numbers *numbers,
                              const struct rpc_request *request, struct outgoing *out);
void outgoing_clear(struct outgoing *outgoing);

/* Decrypts in place. Fails like rpc_call_wait, or with -EKEYREJECTED or -EBADMSG. */
MUST_CHECK int channel_decode(struct channel *channel, uint32_t sequence, struct span record,
                              struct body *out);

/*
 * An RPC client: one TCP connection with its security contexts, and many calls in flight.
 * Thread-safe, with one thread at a time per call.
 *
 * A client never reconnects and never retransmits. Once it is broken, every call fails with
 * RPC_BROKEN, and the owner makes a new client. A dead peer breaks it within 30 seconds.
 */
#pragma once

#include "common/buffer.h"
#include "common/fault.h"
#include "rpcsec_gss/credentials.h"
#include "rpcsec_gss/payload.h"

/*
 * The connection was lost, the context expired or was rejected, or a reply was not authentic.
 * The call may or may not have been executed. Repeat it on a new client.
 */
#define RPC_BROKEN (-ECONNRESET)

enum rpc_security {
    RPC_SEC_KRB5RT,
    RPC_SEC_KRB5P,
    RPC_SEC_SYS,
};

struct rpc_settings {
    const char *host; /* a name, or an IPv4 or IPv6 address */
    uint16_t port;
    uint32_t program;
    uint32_t version;
    enum rpc_security security;
    struct credentials *credentials; /* NULL with RPC_SEC_SYS; used only by rpc_client_new */
    bool is_urgent;                  /* it carries only small calls that others wait for */
};

struct rpc_client;

/*
 * Resolves, connects and authenticates. Each step blocks for a bounded time. The fault is
 * FAULT_UNREACHABLE, FAULT_KERBEROS, FAULT_DENIED for a principal that the server does not know,
 * or FAULT_OTHER for a server without the service. No other service is ever tried.
 */
MUST_CHECK int rpc_client_new(const struct rpc_settings *settings, struct rpc_client **out,
                              struct fault *fault);
/*
 * No thread may be inside rpc_call_send, and this is not for a callback. Calls in flight fail, and
 * their callbacks have run when it returns. Calls may outlive their client. An idle client
 * waits half a second at most for the server to end its contexts.
 */
void rpc_client_free(struct rpc_client *client);
DEFINE_AUTO(struct rpc_client, rpc_client_free)

/*
 * Breaks the client, which releases every thread that is sending or waiting. Does not block.
 * What has not left this machine yet never will.
 */
void rpc_client_break(struct rpc_client *client);

struct rpc_status {
    bool broken;
    int64_t expiry; /* of the contexts, in seconds since 1970; 0 with RPC_SEC_SYS */
    /* When to move to a new client, which will get a later expiry if one can be had; 0 for never.
     */
    int64_t replace_at;
    uint64_t bytes_sent;
    uint64_t bytes_received;
};

/* Never waits for the network. fault may be NULL; it is set only if the client is broken. */
void rpc_client_status(struct rpc_client *client, struct rpc_status *out, struct fault *fault);

/* Whether part of a message has crossed the network within that time. Does not block. */
bool rpc_client_is_moving(const struct rpc_client *client, int64_t within_ns);

struct rpc_call;

/*
 * Runs exactly once for every call that was sent, on the receiver thread, when a reply has arrived
 * or the client has broken; possibly before rpc_call_send returns. The reply is not yet verified.
 * It must not send or block. It may free the call, or wait for it, which then takes no longer than
 * unwrapping does. Another thread's rpc_call_wait returns only after the callback has.
 */
typedef void rpc_callback(struct rpc_call *call, void *context);

struct rpc_request {
    uint32_t procedure;
    struct span arguments;              /* encoded XDR */
    const struct rpc_payload *payloads; /* in order of position */
    size_t payload_count;
    bool chunks;            /* under rt-privacy, payloads may pass outside the wrap, both ways */
    rpc_callback *callback; /* may be NULL */
    void *context;
};

/*
 * Returns once the call is written to the socket; the request and its bytes are then free. Blocks
 * only for room in the socket or the replay window, which needs no help from the caller. *out is
 * set before the callback can run. Fails with RPC_BROKEN, -EMSGSIZE or -ENOMEM, and then there is
 * no call and no callback.
 */
MUST_CHECK int rpc_call_send(struct rpc_client *client, const struct rpc_request *request,
                             struct rpc_call **out);

/* Verified results. The bytes last until the call is freed. */
struct rpc_reply {
    struct reader results; /* XDR; take every READ payload with rpc_reply_payload */
    const struct chunk *chunks;
    size_t chunk_count; /* not yet taken */
    const uint8_t *start;
    size_t wire_bytes;
};

/*
 * Waits until clock_now_ns() reaches the deadline (INT64_MAX for none), then verifies and unwraps
 * on this thread. May be repeated. Fails with:
 *   -ETIMEDOUT  the call is still in flight
 *   RPC_BROKEN  see above
 *   -EACCES     the server refuses this caller or flavour
 *   -EPROTO     the server does not have the program, or could not decode the arguments
 */
MUST_CHECK int rpc_call_wait(struct rpc_call *call, int64_t deadline_ns, struct rpc_reply *out);
/* Does not wait for a reply. If the call is in flight, its callback will still run. */
void rpc_call_free(struct rpc_call *call);
DEFINE_AUTO(struct rpc_call, rpc_call_free)

/* Reads an opaque<max> from the results, whether it came inline or as a chunk. No copy. */
MUST_CHECK int rpc_reply_payload(struct rpc_reply *reply, size_t max, struct span *out);

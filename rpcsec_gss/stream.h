/* TCP, and RPC's record marking (RFC 5531 section 11). Deadlines are clock_now_ns() values. */
#pragma once

#include "rpcsec_gss/context.h"

#define NO_DEADLINE INT64_MAX

enum stream_source {
    STREAM_ANY_PORT,
    STREAM_RESERVED_PORT, /* one below 1024, if this process has the right to bind those */
    STREAM_URGENT,        /* any port, and its packets ask routers for a low delay */
};

/*
 * Tries each address of the host, for 10 seconds in all. Returns the socket, which fails within
 * 30 seconds of the peer's death, or a negative errno: -ENXIO if the name does not resolve.
 */
MUST_CHECK int stream_connect(const char *host, uint16_t port, enum stream_source source);
/* Describes an error from any of these. */
const char *stream_error(int error);

/* Blocks until all is written. Uses up the pieces. */
MUST_CHECK int stream_send(int fd, struct iovec *pieces, size_t count);
/* -ECONNRESET at the end of input. */
MUST_CHECK int stream_receive(int fd, void *buffer, size_t size, int64_t deadline_ns);
/* -EMSGSIZE beyond RPC_MESSAGE_MAX. out starts empty, and needs clearing even on failure. */
MUST_CHECK int stream_receive_record(int fd, int64_t deadline_ns, struct bytes *out);

/* Resets the connection, and drops what the kernel would otherwise go on trying to deliver. */
void stream_discard(int fd);
/* Whether bytes have arrived within that time, or a long message has got further on its way. */
bool stream_is_moving(int fd, int64_t within_ns);

/*
 * What each connection to the NFS port may hold, and for how long. Thread-safe.
 * docs/reference/protocol.md states the limits. A connection that passes one is shut down, and
 * ntirpc then closes it.
 */
#pragma once

#include "common/buffer.h"

/* It starts as a stranger. address is the peer's, without the port. */
void connection_open(int fd, struct span address, unsigned connections_max);
/* Must come before the descriptor is closed. */
void connection_close(int fd);
/* Takes no lock. */
bool connection_exists(int fd);
bool connection_is_dropped(int fd);

/* It has carried a call from someone who may use this server. principal is empty without GSS. */
void connection_trust(int fd, struct span principal);

/* A fragment of this size is about to arrive. */
void connection_receive(int fd, size_t size, bool starts_call);
void connection_answer(int fd, size_t size);
/* So many bytes of replies now wait for room in the socket. */
void connection_set_unsent(int fd, size_t size);

/*
 * Replies for which a connection's socket has no room yet. ntirpc could queue them itself, but when
 * the connection then ends it frees neither them nor the socket. So it is told that all was sent.
 * Thread-safe.
 */
#pragma once

#include <sys/socket.h>

/* Waits for milliseconds at most. A failure shuts the socket down, which its reader then finds. */
void outbox_send(int fd, const struct msghdr *message, size_t size);
/* Must come before the descriptor is closed. */
void outbox_clear(int fd);

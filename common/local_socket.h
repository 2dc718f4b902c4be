/* Sockets with a path, which keep messages apart. These return a descriptor. */
#pragma once

#include "common/cleanup.h"

/* For this user alone. It takes the place of an older socket. */
MUST_CHECK int local_socket_listen(const char *path);
/* Never waits, and neither does the descriptor. -ETIMEDOUT if the listener has too many callers. */
MUST_CHECK int local_socket_connect(const char *path);
/* Returns the next message's size instead. With a timeout of -1 it waits for ever. */
MUST_CHECK int local_socket_receive(int fd, void *buffer, size_t capacity, int timeout_ms);

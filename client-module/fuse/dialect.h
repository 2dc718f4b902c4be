/* What the kernel's protocol has, and the libfuse of Debian 12 or 13 does not pass on. */
#pragma once

#include <stddef.h>
#include <sys/uio.h>

/*
 * Makes a CREATE of a TMPFILE, whose flags still tell it apart, and of a SYNCFS an FSYNCDIR whose
 * handle is zero. Returns the new size, for which the buffer must have a few bytes to spare.
 */
size_t dialect_take_request(void *buffer, size_t size);
/* Asks for SYNCFS and PARALLEL_DIROPS, if this is the reply to an INIT that offered them. */
void dialect_amend_reply(const struct iovec *pieces, int count);

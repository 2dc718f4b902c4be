/*
 * While ext4 is making a new file under the number of one that has gone, opening the old handle
 * gives ENOMEM and not ESTALE. A program that races a removal would get EIO.
 */
#include "ganesha-fsal/hook/interpose.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stddef.h>

enum {
    TRIES_MAX = 500 /* a millisecond apart; making the file may wait for the disk */
};

EXPORTED int open_by_handle_at(int mountdirfd, struct file_handle *handle, int flags)
{
    int fd = NEXT(open_by_handle_at)(mountdirfd, handle, flags);

    for (unsigned tries = 1; fd < 0 && errno == ENOMEM && tries < TRIES_MAX; tries++) {
        poll(NULL, 0, 1);
        fd = NEXT(open_by_handle_at)(mountdirfd, handle, flags);
    }
    return fd;
}

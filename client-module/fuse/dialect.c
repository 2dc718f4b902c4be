#include "client-module/fuse/dialect.h"

#include <fcntl.h>
#include <linux/fuse.h>
#include <stdbool.h>

enum {
    HAS_SYNCFS = 1 << (43 - 32) /* in flags2; offered only to a daemon that is root */
};

static _Thread_local uint32_t wanted, wanted2; /* of the flags that this thread's request offers */

size_t dialect_take_request(void *buffer, size_t size)
{
    struct fuse_in_header *header = buffer;
    const struct fuse_init_in *init = (void *)(header + 1);

    wanted = header->opcode == FUSE_INIT ? init->flags & (FUSE_PARALLEL_DIROPS | FUSE_INIT_EXT) : 0;
    wanted2 = wanted & FUSE_INIT_EXT ? init->flags2 & HAS_SYNCFS : 0;
    if (header->opcode == FUSE_TMPFILE) {
        header->opcode = FUSE_CREATE;
        ((struct fuse_create_in *)(header + 1))->flags |= O_TMPFILE; /* overlayfs leaves it out */
    }
    if (header->opcode != FUSE_SYNCFS)
        return size;
    header->opcode = FUSE_FSYNCDIR;
    *(struct fuse_fsync_in *)(header + 1) = (struct fuse_fsync_in){0};
    return header->len = sizeof *header + sizeof(struct fuse_fsync_in);
}

void dialect_amend_reply(const struct iovec *pieces, int count)
{
    if (!wanted || count < 2 || pieces[1].iov_len < sizeof(struct fuse_init_out))
        return;
    struct fuse_init_out *init = pieces[1].iov_base;

    init->flags |= wanted;
    init->flags2 |= wanted2;
}

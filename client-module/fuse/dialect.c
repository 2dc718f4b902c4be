#include "client-module/fuse/dialect.h"

#include <fcntl.h>
#include <linux/fuse.h>
#include <stdbool.h>

enum {
    HAS_SYNCFS = 1 << (43 - 32) /* in flags2; offered only to a daemon that is root */
};

static _Thread_local bool is_syncfs_offered;

size_t dialect_take_request(void *buffer, size_t size)
{
    struct fuse_in_header *header = buffer;
    const struct fuse_init_in *init = (void *)(header + 1);

    is_syncfs_offered = header->opcode == FUSE_INIT && size >= sizeof *header + sizeof *init &&
                        (init->flags & FUSE_INIT_EXT) && (init->flags2 & HAS_SYNCFS);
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
    if (!is_syncfs_offered || count < 2 || pieces[1].iov_len < sizeof(struct fuse_init_out))
        return;
    struct fuse_init_out *init = pieces[1].iov_base;

    init->flags |= FUSE_INIT_EXT;
    init->flags2 |= HAS_SYNCFS;
}

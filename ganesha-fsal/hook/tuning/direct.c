/*
 * Takes large READs and WRITEs of rt-privacy exports round the server's page cache, for which
 * FSAL_VFS has no setting. Such a write is synced at once and the client reads ahead by itself, so
 * the cache would only add a copy, and push out the headers and directories that it does help.
 */
#include "ganesha-fsal/compat.h"

#include "common/text.h"
#include "ganesha-fsal/hook/interpose.h"
#include "ganesha-fsal/hook/service/access.h"
#include "ganesha-fsal/hook/version.h"

#include <fcntl.h>
#include <sys/uio.h>

enum {
    ALIGNMENT = COMPAT_BUFFER_ALIGNMENT,
    DIRECT_BYTES_MIN = 256 * 1024,
};

static bool use_page_cache;

__attribute__((constructor)) static void read_setting(void)
{
    const char *setting = getenv("RTNFS_PAGE_CACHE");

    use_page_cache = setting && strcmp(setting, "yes") == 0;
}

static bool is_large(size_t size)
{
    return size >= DIRECT_BYTES_MIN && size % ALIGNMENT == 0;
}

/* The buffer of a READ is aligned already. That of a WRITE comes from here. */
static void *allocate(size_t size, const char *file, int line, const char *function)
{
    return is_large(size) ? gsh_malloc_aligned__(ALIGNMENT, size, file, line, function)
                          : gsh_malloc__(size, file, line, function);
}

EXPORTED bool tirpc_control(const u_int request, void *argument)
{
    if (request == TIRPC_PUT_PARAMETERS)
        ((tirpc_pkg_params *)argument)->malloc_ = allocate;
    return NEXT(tirpc_control)(request, argument);
}

/* Ganesha asks that an FSAL bind to the C library first, which would pass over the hook. */
EXPORTED void *dlopen(const char *file, int mode)
{
    if (file && strcmp(basename(file), "libfsalvfs.so") == 0)
        mode &= ~RTLD_DEEPBIND;
    return NEXT(dlopen)(file, mode);
}

/* A descriptor of its own, since other threads may be using Ganesha's. Negative if none suits. */
static int reopen(int fd, int access, const struct iovec *pieces, int count, off_t offset)
{
    char path[32];

    if (use_page_cache || count != 1 || !is_large(pieces->iov_len) || offset % ALIGNMENT ||
        (uintptr_t)pieces->iov_base % ALIGNMENT || !version_is_ganesha() || !op_ctx ||
        !op_ctx->ctx_export || !access_is_restricted(op_ctx->ctx_export->export_id))
        return -1;
    TRY(text_format(path, sizeof path, "/proc/self/fd/%d", fd));
    return open(path, access | O_DIRECT | O_CLOEXEC);
}

static ssize_t transfer(__typeof__(preadv64) *call, int access, int fd, const struct iovec *pieces,
                        int count, off_t offset)
{
    int direct = reopen(fd, access, pieces, count, offset);

    if (direct >= 0) {
        ssize_t result = call(direct, pieces, count, offset);
        int error = errno;

        close(direct);
        errno = error;
        if (result >= 0 || error != EINVAL) /* which says that this disk wants other sizes */
            return result;
    }
    return call(fd, pieces, count, offset);
}

EXPORTED ssize_t preadv64(int fd, const struct iovec *iovec, int count, off64_t offset)
{
    return transfer(NEXT(preadv64), O_RDONLY, fd, iovec, count, offset);
}

EXPORTED ssize_t pwritev64(int fd, const struct iovec *iovec, int count, off64_t offset)
{
    return transfer(NEXT(pwritev64), O_WRONLY, fd, iovec, count, offset);
}

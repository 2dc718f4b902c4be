/*
 * An FSAL_VFS that is built with POSIX ACLs, as Debian 13's is, reads a file's with all its other
 * attributes. Under FSAL_RTP it is shown none. Ganesha would go by them instead of the mode, and
 * would crash on the first while the redo log is replayed, when it has no table for them yet.
 */
#include "ganesha-fsal/compat.h"

#include "ganesha-fsal/hook/interpose.h"
#include "ganesha-fsal/hook/version.h"

#include <sys/acl.h>

static bool is_below_rtp(void)
{
    const struct fsal_export *export = version_is_ganesha() && op_ctx ? op_ctx->fsal_export : NULL;
    const struct fsal_export *above = export ? export->super_export : NULL;

    return above && above->fsal && strcmp(above->fsal->name, "RTP") == 0;
}

EXPORTED acl_t acl_get_fd(int fd)
{
    return is_below_rtp() ? NEXT(acl_init)(0) : NEXT(acl_get_fd)(fd);
}

EXPORTED acl_t acl_get_file(const char *path_p, acl_type_t type)
{
    return is_below_rtp() ? NEXT(acl_init)(0) : NEXT(acl_get_file)(path_p, type);
}

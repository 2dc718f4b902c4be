#include "ganesha-fsal/status.h"

#include "ganesha-fsal/descriptors.h"

static const struct {
    fsal_errors_t major;
    int number;
} pairs[] = {
    {ERR_FSAL_NO_ERROR, 0},         {ERR_FSAL_ACCESS, EACCES},
    {ERR_FSAL_BADNAME, EILSEQ},     {ERR_FSAL_DELAY, EAGAIN},
    {ERR_FSAL_DQUOT, EDQUOT},       {ERR_FSAL_EXIST, EEXIST},
    {ERR_FSAL_FBIG, EFBIG},         {ERR_FSAL_FILE_OPEN, EBUSY},
    {ERR_FSAL_INVAL, EINVAL},       {ERR_FSAL_ISDIR, EISDIR},
    {ERR_FSAL_MLINK, EMLINK},       {ERR_FSAL_NAMETOOLONG, ENAMETOOLONG},
    {ERR_FSAL_NOENT, ENOENT},       {ERR_FSAL_NOMEM, ENOMEM},
    {ERR_FSAL_NOSPC, ENOSPC},       {ERR_FSAL_NOTDIR, ENOTDIR},
    {ERR_FSAL_NOTEMPTY, ENOTEMPTY}, {ERR_FSAL_NOTSUPP, ENOTSUP},
    {ERR_FSAL_NOXATTR, ENODATA},    {ERR_FSAL_NO_DATA, ENODATA},
    {ERR_FSAL_NXIO, ENXIO},         {ERR_FSAL_PERM, EPERM},
    {ERR_FSAL_ROFS, EROFS},         {ERR_FSAL_STALE, ESTALE},
    {ERR_FSAL_XDEV, EXDEV},
};

fsal_status_t status_of(int result)
{
    /* Not in the table, so that no failure below can pass for one of these. */
    if (result == -ECONFLICT)
        return fsalstat(ERR_FSAL_BAD_RANGE, 0);
    if (result == -EALREADY)
        return fsalstat(ERR_FSAL_BADCOOKIE, 0);
    if (result == -ENODESCRIPTOR)
        return fsalstat(ERR_FSAL_TOOSMALL, 0);
    for (size_t i = 0; i < COUNT_OF(pairs); i++)
        if (pairs[i].number == -result)
            return fsalstat(pairs[i].major, -result);
    return fsalstat(ERR_FSAL_IO, -result);
}

int result_of(fsal_status_t status)
{
    /* It would fail every call from now on, and keep a standby waiting. */
    if (FSAL_IS_ERROR(status) && status.minor == ESHUTDOWN && on_ceph())
        LogFatal(COMPONENT_FSAL, "Ceph has evicted this Ganesha; start the server again, "
                                 "unless a standby has taken over");
    for (size_t i = 0; i < COUNT_OF(pairs); i++)
        if (pairs[i].major == status.major)
            return -pairs[i].number;
    return -EIO;
}

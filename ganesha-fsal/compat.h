/*
 * Ganesha's and ntirpc's headers. Include these only through this file, and keep every difference
 * between Ganesha's versions here. libtirpc's headers cannot share a source file with them.
 */
#pragma once

#include <config.h>

#include <fsal.h>

#include <FSAL/access_check.h>
#include <FSAL/fsal_commonlib.h>
#include <FSAL/fsal_config.h>
#include <FSAL/fsal_init.h>
#include <export_mgr.h>
#include <fsal_convert.h>
#include <fsal_up.h>
#include <nfs_core.h>
#include <nfs_exports.h>
#include <nfs_proto_data.h>
#include <nfs_proto_functions.h>
#include <sal_data.h>

/* The operations of the COMPOUND that op_ctx executes. Only for a request that the hook knows. */
static inline const COMPOUND4args *compat_compound(void)
{
    return &container_of(op_ctx, nfs_request_t, op_context)->arg_nfs.arg_compound4;
}

/*
 * Gives GETXATTR its result, or none. Ganesha offers 1,024 bytes, and for more would ask for the
 * size and then read again, by when the value may have grown. It sends and frees whichever buffer
 * it finds here after a success, and frees none after a failure.
 */
static inline void compat_xattr_result(xattrvalue4 *result, const void *value, size_t size)
{
    gsh_free(result->utf8string_val);
    result->utf8string_val = size ? gsh_memdup(value, size) : NULL;
    result->utf8string_len = size;
}

#include "ganesha-fsal/hook/workarounds/reply_cache.h"

#include "ganesha-fsal/hook/service/compound.h"

/*
 * Encoding gives away the buffers of READ and READDIR: a replay would return no bytes, or crash the
 * server. The hook changes SECINFO's results after a replay could already be reading them.
 */
static bool can_be_replayed(const COMPOUND4args *arguments)
{
    for (u_int i = 0; i < arguments->argarray.argarray_len; i++) {
        nfs_opnum4 opcode = arguments->argarray.argarray_val[i].argop;

        if (opcode == NFS4_OP_READ || opcode == NFS4_OP_READDIR || opcode == NFS4_OP_SECINFO ||
            opcode == NFS4_OP_SECINFO_NO_NAME)
            return false;
    }
    return true;
}

void reply_cache_limit(struct svc_req *req, bool rt_privacy)
{
    nfs_request_t *request = nfs_request_of(req);
    const COMPOUND4args *arguments = &request->arg_nfs.arg_compound4;
    nfs_argop4 *first;
    bool replayable;

    if (!is_compound(req) || !arguments->argarray.argarray_len)
        return;
    first = arguments->argarray.argarray_val;
    replayable = can_be_replayed(arguments);
    if (!replayable && first->argop == NFS4_OP_SEQUENCE)
        first->nfs_argop4_u.opsequence.sa_cachethis = false;
    /* NFSv4.0's cache goes by address and xid, whatever the flavour. It skips what only reads. */
    if (!replayable || rt_privacy)
        request->lookahead.flags =
            (request->lookahead.flags & ~NFS_LOOKAHEAD_CREATE) | NFS_LOOKAHEAD_READ;
}

#include "ganesha-fsal/hook/service/compound.h"

bool is_nfs4(const struct svc_req *req)
{
    return req->rq_msg.cb_prog == nfs_param.core_param.program[P_NFS] &&
           req->rq_msg.cb_vers == NFS_V4;
}

bool is_compound(const struct svc_req *req)
{
    return is_nfs4(req) && req->rq_msg.cb_proc == NFSPROC4_COMPOUND;
}

COMPOUND4res *compound_results(struct svc_req *req)
{
    nfs_res_t *results = req->rq_msg.RPCM_ack.ar_results.where;

    return is_compound(req) ? &results->res_compound4_extended->res_compound4 : NULL;
}

/* Finds the COMPOUND in one of ntirpc's requests, of any flavour. */
#pragma once

#include "ganesha-fsal/compat.h"

static inline nfs_request_t *nfs_request_of(struct svc_req *req)
{
    return container_of(req, nfs_request_t, svc);
}

bool is_nfs4(const struct svc_req *req);
bool is_compound(const struct svc_req *req);

/* Before encoding: the results, or NULL for another procedure. */
COMPOUND4res *compound_results(struct svc_req *req);

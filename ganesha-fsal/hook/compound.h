/* What the hook does to a COMPOUND of any flavour, between Ganesha's own steps. */
#pragma once

#include "ganesha-fsal/compat.h"

static inline nfs_request_t *nfs_request_of(struct svc_req *req)
{
    return container_of(req, nfs_request_t, svc);
}

bool is_nfs4(const struct svc_req *req);
bool is_compound(const struct svc_req *req);

/* After decoding: keeps a reply out of Ganesha's caches if it could not be sent from there. */
void compound_limit_caching(struct svc_req *req, bool rt_privacy);

/* Before encoding: the results, or NULL for another procedure. */
COMPOUND4res *compound_results(struct svc_req *req);

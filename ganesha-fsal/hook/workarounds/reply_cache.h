#pragma once

#include "ganesha-fsal/compat.h"

/* After decoding: keeps a reply out of Ganesha's caches if it could not be sent from there. */
void reply_cache_limit(struct svc_req *req, bool rt_privacy);

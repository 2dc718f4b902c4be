/* What the control socket does to the volumes of op_ctx's export. These block. Hold no lock. */
#pragma once

#include "ganesha-fsal/below.h"
#include "ganesha-fsal/manage/message.h"

typedef int volume_listener(const struct volume_usage *volume, void *argument);

/* The listener may be NULL. Returns 1 if MANAGE_LIST_KNOWN has passed over a missing count. */
MUST_CHECK int volumes_list(enum manage_kind kind, volume_listener *tell, void *argument);

/* It is in force on return, since no burst that began under the old one is left. */
MUST_CHECK int volumes_take_up_quota(const char *name);
/* For the requests from MANAGE_HISTORY on. */
MUST_CHECK int volumes_manage_snapshots(const struct manage_request *request, struct writer *value);
/* Durable on return. From then on its handles are stale, and its name is free. */
MUST_CHECK int volumes_detach(const char *name);

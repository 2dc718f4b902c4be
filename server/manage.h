/* Asking the server's Ganesha, or the site's, over FSAL_RTP's control socket. */
#pragma once

#include "common/fault.h"
#include "ganesha-fsal/manage/message.h"

/* On Ceph the socket is here, and not beside the log, where a look could wait for the cluster. */
#define MANAGE_FOLDER_ON_CEPH "run"

/* Starts zeroed. */
struct volume_list {
    struct volume_usage *items;
    size_t count;
};

MUST_CHECK int volume_list_add(struct volume_list *list, const struct volume_usage *volume);
void volume_list_clear(struct volume_list *list);

/* Gives the volumes that have a count now, or fails if FSAL_RTP is silent for so long. */
MUST_CHECK int manage_glance(int timeout_ms, struct volume_list *out);

/* For a request that has a value, which needs room for SNAPSHOT_VALUE_BYTES_MAX. Gives its result.
 */
MUST_CHECK int manage_call(const struct manage_request *request, struct writer *value);
/*
 * Returns 1 once FSAL_RTP has done it, however long that takes. Returns 0 if none is running, and
 * then none can start until *exclusion is closed. name and list may be NULL.
 */
MUST_CHECK int manage_ask(enum manage_kind kind, const char *name, struct volume_list *list,
                          int *exclusion, struct fault *fault);

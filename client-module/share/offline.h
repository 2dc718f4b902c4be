/* Opening a share with no server. For this folder alone. */
#pragma once

#include "client-module/share/share.h"

/* nfs_client_new, but if the share has pins, a failure to connect is only its outage. */
MUST_CHECK int share_connect_or_not(struct share *share, struct nfs_settings settings,
                                    struct fault *fault);
/* So that an offline mount opens with today's keys, and no others. A failure is only a warning. */
void share_keep_record(struct span record);

/* share.c: holds a record against --volume-id and the ledger. */
MUST_CHECK int share_check_record(const struct share *share, struct span record,
                                  struct fault *fault);

/* An ordinary NFS export as a store, with no file encryption: the baseline for comparisons. */
#pragma once

#include "client-module/nfs/client.h"
#include "client-module/store/store.h"

/* path is absolute in the server's namespace, such as "/plain". */
MUST_CHECK int plain_open(struct nfs_client *client, const char *path,
                          const struct store_settings *settings, struct store **out,
                          struct fault *fault);

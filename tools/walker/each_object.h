/* Shows the object behind each name of a volume, whatever the ledger says. Reads no file's data. */
#pragma once

#include "client-module/nfs/client.h"
#include "client-module/store/store.h"
#include "keymgmt/keyring.h"

struct each_object {
    struct nfs_client *client;
    const char *volume_name;
    const struct keyring *keyring;
    /* Once for a directory, and for each name of a file. Returns 1 if it has seen enough. */
    int (*visit)(void *context, const char *path, struct store_object *object);
    void *context;
    uint64_t skipped; /* paths that are damaged or denied */
};

MUST_CHECK int each_object_run(struct each_object *each, struct fault *fault);

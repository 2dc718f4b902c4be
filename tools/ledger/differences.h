/* Where this machine's ledger disagrees with a volume, or with another machine. These block. */
#pragma once

#include "client-module/ledger/volumes.h"
#include "client-module/nfs/client.h"

/* The caller sets the first part, and zeroes the rest. */
struct differences {
    struct ledger *ledger;
    const char *share; /* as in ledger/volumes.h */
    struct span record;
    struct nfs_client *client;
    const char *volume_name;
    const struct keyring *keyring;
    /* Hears of a rollback or a fork. path is NULL if the object's name was not found. */
    int (*show)(void *context, enum verdict verdict, const uint8_t *id, const char *path);
    void *context;

    struct ledger_entry *objects; /* as the other side has them */
    size_t count;
    uint64_t skipped; /* paths that are damaged or denied */
    uint64_t unmet;   /* objects that only the ledger has */
};

void differences_clear(struct differences *differences);

/* A ledger_import.forked. */
MUST_CHECK int differences_add(void *differences, const struct ledger_entry *object);
/* Shows what was added as forks. A ledger holds no names, so it asks the server for those. */
MUST_CHECK int differences_show_forks(struct differences *differences);

/* Returns 1, with that one's id, if the share held another volume. */
MUST_CHECK int differences_find_former_volume(const struct differences *differences,
                                              uint8_t id[VOLUME_ID_BYTES], struct fault *fault);
/* Goes through the volume, and shows and adds each object that does not follow from the ledger. */
MUST_CHECK int differences_find_objects(struct differences *differences, struct fault *fault);
/* After ledger_claim and that search: takes the volume as it is now. */
MUST_CHECK int differences_accept(const struct differences *differences, struct fault *fault);

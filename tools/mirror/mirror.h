/* Keeps a copy of a volume's ciphertext (docs/reference/mirror.md). These block. */
#pragma once

#include "client-module/published/remote.h"
#include "tools/mirror/folder.h"

struct rpc_client;

enum mirror_finding {
    MIRROR_DAMAGED,
    MIRROR_ROLLED_BACK,
    MIRROR_DENIED,
    MIRROR_FINDINGS
};

struct mirror_totals {
    _Atomic uint64_t compared; /* names */
    _Atomic uint64_t fetched;  /* objects */
    _Atomic uint64_t bytes;    /* of their bodies */
    uint64_t removed;          /* names */
    uint64_t findings[MIRROR_FINDINGS];
    bool compared_all;
    bool is_replaced; /* the folder has the new moment */
    int64_t time;     /* of that, by the server's word */
};

struct mirror_settings {
    struct remote remote;
    struct span record;            /* the live one, which has been verified */
    const struct keyring *keyring; /* NULL for no key */
    struct ledger_head head;       /* which the volume has reached, or zeros */
    const char *given_head;        /* --head, or NULL */
    bool reads_all;                /* the caller's role does */
    bool checks_all;
    bool accepts_restore;
    uint32_t keep_seconds; /* for which the snapshot stays afterwards */

    /* Gives a connection to the policy service. */
    int (*connect)(const void *context, struct rpc_client **out, struct fault *fault);
    const void *context;
    void (*found)(enum mirror_finding finding, const char *path, const char *detail);
    void (*progress)(const struct mirror_totals *totals); /* called often; may be NULL */
};

/* What is found is no failure, though all but MIRROR_DENIED leave the old copy in place. */
MUST_CHECK int mirror_run(const struct mirror_settings *settings, struct mirror_folder *folder,
                          struct mirror_totals *totals, struct fault *fault);

/* What a volume has only when it is mounted: leases, a spool, and a publisher. */
#pragma once

#include "client-module/spool/conflicts.h"
#include "client-module/store/store.h"
#include "common/fault.h"

struct disk_cache;

struct mounted_settings {
    const char *share; /* as the ledger knows it; borrowed */
    bool read_only;
    bool no_write_behind;
    bool is_offline; /* so the newest spool becomes its backlog, and none is delivered first */
};

/* Gives a store that has no root yet, or has done nothing, its disk cache, which must outlive it.
 */
void mounted_use_cache(struct store *store, struct disk_cache *disk);
/* First delivers what earlier mounts on this machine have left. Blocks. */
MUST_CHECK int mounted_start(struct store *store, struct mounted_settings settings,
                             struct fault *fault);
/* Whether what is pinned can be changed offline. */
bool mounted_takes_backlog(struct store *store);
/* When the mount has its keys again. Blocks on the disk. */
void mounted_unlock(struct store *store);
/* For the store's end. End the client's patience first. */
void mounted_stop(struct store *store);

struct spool_status {
    enum {
        WRITE_BEHIND_OFF,
        WRITE_BEHIND_READY,
        WRITE_BEHIND_RUNNING
    } write_behind;
    uint64_t operations;         /* that this machine has for the volume, and the server lacks */
    uint64_t held_operations;    /* of those, the ones that no running mount is delivering */
    uint64_t refused_operations; /* the same, if the server has refused this mount */
    uint64_t offline_operations; /* in this mount's backlog */
    uint64_t damaged_spools;
    uint64_t conflicts;
};

/* These block only on the local disk. */
struct spool_status mounted_status(struct store *store);
MUST_CHECK int mounted_each_conflict(struct store *store,
                                     void (*visit)(const struct conflict *, void *), void *context);
MUST_CHECK int mounted_clear_conflicts(struct store *store);

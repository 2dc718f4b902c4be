/*
 * One snapshot as a read-only store. It is a volume with a table of objects of its own, which feeds
 * no ledger, and is held to the published ledger that the snapshot has.
 */
#pragma once

#include "client-module/volume/objects.h"

struct edition;

/* Constant. */
struct shown_snapshot {
    int64_t number;
    char name[SNAPSHOT_NAME_BYTES];
    struct volume *live;
    const char *folder_name; /* if not NULL, the live volume gets its alarms, under this */
    struct edition *edition; /* NULL if the live volume consults no ledger */
    const struct store_ops *volume_ops;
};

struct snapshot_opening {
    struct store *live; /* must outlive it */
    const struct snapshot *snapshot;
    const char *folder_name;
    const struct edition *like; /* another snapshot's, to share segments with; or NULL */
};

/* Blocks. -ENOENT if it has been deleted, and STORE_DAMAGED after an alarm. */
MUST_CHECK int shown_snapshot_open(struct snapshot_opening opening, struct store **out);

/* VERDICT_DAMAGED unless the version is of the snapshot's moment, as far as its ledger tells. */
MUST_CHECK int shown_snapshot_judge(const struct shown_snapshot *snapshot,
                                    const struct version *version);
/*
 * Stands in for lease_allows. Nothing here changes, but the right to see it may be taken away.
 * Needs the volume's lock held.
 */
bool shown_snapshot_allows(const struct object *object, uint8_t rights);

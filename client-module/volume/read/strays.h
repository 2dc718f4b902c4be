/*
 * Noticing files that someone has dropped into a stored directory. Listings come from the sealed
 * entries, so such files never show; this only tells the log. To keep listing cheap, it looks at
 * one READDIR's worth of a directory, and at most once a minute.
 */
#pragma once

#include "client-module/nfs/ordinary.h"
#include "client-module/volume/lease/leases.h"
#include "object/view.h"

/* Starts zeroed. */
struct sweep {
    struct nfs_call *call;
    struct lease_request lease; /* so that it recalls nothing */
    struct span header_before;
    struct nfs_entries stored;
    struct span header_after;
};

/* Sends the call, so that it shares the listing's round trip. */
void sweep_start(struct sweep *sweep, struct object *directory);
/* Waits, and compares the reply with the view. */
void sweep_finish(struct sweep *sweep, struct view *view);
void sweep_close(struct sweep *sweep);

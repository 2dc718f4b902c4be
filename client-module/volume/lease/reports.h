/*
 * A mount's side of its talk with the server about leases. The *listener* renews the term and hears
 * recalls. The *steward* does whatever takes longer: it settles and returns leases, and begins and
 * ends each time of writing.
 */
#pragma once

#include "client-module/volume/objects.h"

void reports_init(struct volume *volume);
/* Starts both threads, and gives the first lease a moment to become possible. */
MUST_CHECK int reports_start(struct volume *volume);
/* Ends them, and gives every lease back. End the client's patience first. */
void reports_stop(struct volume *volume);
/* Gives up every lease, and joins anew. Needs the volume's lock held. */
void reports_rejoin(struct volume *volume);
/* Tells the server that a mount is gone, so that nobody waits for its leases. Blocks. */
MUST_CHECK int reports_dismiss(struct volume *volume, uint64_t mount_id);

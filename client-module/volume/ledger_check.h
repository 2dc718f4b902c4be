/* Holds the server's replies against the ledger. These block, so no lock may be held. */
#pragma once

#include "client-module/volume/objects.h"
#include "object/freshness.h"

/*
 * Notes the version, and gives the generation that the ledger had until now. That may have come
 * from another mount after the request left. VERDICT_FORK if the two are of different histories,
 * and VERDICT_RETIRED_EPOCH for an epoch that was retired by then.
 */
MUST_CHECK int volume_note_version(struct volume *volume, const struct version *version,
                                   int64_t sent_ns, uint64_t *held_generation);

/* Asks for the header of the same object again. -ESTALE if that is no longer there. */
MUST_CHECK int volume_ask_again(struct volume *volume, const struct version *version,
                                const struct nfs_fh *fh, struct version **out);

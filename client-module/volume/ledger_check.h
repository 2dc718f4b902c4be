/*
 * Holds the server's replies against this machine's ledger and the published one. These block, so
 * no lock may be held.
 */
#pragma once

#include "client-module/volume/objects.h"
#include "object/freshness.h"
#include "object/lineage.h"

/* The latest generation that either ledger has of the object, or zero. */
MUST_CHECK int volume_recall(struct volume *volume, const uint8_t id[OBJECT_ID_BYTES],
                             uint64_t *generation);
/*
 * Notes the version, and gives what volume_recall would have. That may have come from another mount
 * after the request left. It refuses a version of another history, one of an epoch that was retired
 * by then, one that the published ledger cannot judge, and one that has lost a seal.
 */
MUST_CHECK int volume_note_version(struct volume *volume, struct version *version, int64_t sent_ns,
                                   uint64_t *held_generation);
/* The same for one that this mount has written, which is then to be published. */
MUST_CHECK int volume_note_own(struct volume *volume, const struct version *version,
                               int64_t sent_ns);

/* Asks for the header of the same object again. -ESTALE if that is no longer there. */
MUST_CHECK int volume_ask_again(struct volume *volume, const struct version *version,
                                const struct nfs_fh *fh, struct version **out);

/* For an edit of this version, or with NULL of a new object. It blocks only on the local disk. */
struct author volume_author(struct volume *volume, const struct version *base);
/* VERDICT_OVERTAKEN once it has read the published ledger, if the mount had begun without. */
MUST_CHECK int volume_require_head(struct volume *volume);
/* Takes a random writer id, of the kind that says whether the volume keeps a ledger. */
MUST_CHECK int volume_take_writer_id(struct volume *volume);

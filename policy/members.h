/*
 * Who belongs to each volume, as FSAL_RTP tells the policy service, which cannot read the export.
 * A volume's list is a file of name fields in pairs: a principal, and the one that it acts as.
 */
#pragma once

#include "common/buffer.h"
#include "format/sizes.h"

/* For FSAL_RTP. If the list cannot be written, it removes the old one. */
MUST_CHECK int members_publish(const char *folder, const uint8_t volume_id[VOLUME_ID_BYTES],
                               struct span list);

/*
 * For the service, in its folder: whom the principal acts as, or -EACCES. In a volume that has no
 * list, everyone acts as themselves.
 */
MUST_CHECK int members_look_up(const uint8_t volume_id[VOLUME_ID_BYTES], const char *principal,
                               char out[256]);

/*
 * Who belongs to each volume, as FSAL_RTP tells the policy service, which cannot read the export.
 * A volume's list is a file of name fields: the principals that have a slot.
 */
#pragma once

#include "common/buffer.h"
#include "format/sizes.h"

/* For FSAL_RTP. If the list cannot be written, it empties the old one. */
MUST_CHECK int members_publish(const char *folder, const uint8_t volume_id[VOLUME_ID_BYTES],
                               struct span list);

/*
 * For the service, in its folder: whom the principal acts as, or -EACCES; -ENOSPC for an empty
 * list. It reads the admissions itself. A volume has no list until someone first enters it, and
 * then refuses nobody.
 */
MUST_CHECK int members_look_up(const uint8_t volume_id[VOLUME_ID_BYTES], const char *principal,
                               char out[256]);

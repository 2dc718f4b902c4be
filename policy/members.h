/*
 * Who belongs to each volume, as FSAL_RTP tells the policy service, which cannot read the export.
 * A volume's list is a file that holds the fields below for each who has a slot or an adopter.
 */
#pragma once

#include "common/admissions.h"
#include "common/buffer.h"
#include "format/sizes.h"

struct listed_member {
    char principal[256];
    char role[256];
    uint64_t end;      /* the first second in which they are a stranger */
    char adopter[256]; /* of what they have made, or empty */
};

void members_add_to_list(struct writer *list, const char *principal, const char *role, uint64_t end,
                         const char *adopter);
/* For FSAL_RTP. If the list cannot be written, it empties the old one. */
MUST_CHECK int members_publish(const char *folder, const uint8_t volume_id[VOLUME_ID_BYTES],
                               struct span list);

/* The rest are for the service, in its folder. Both give -ENOSPC for an empty list. */

/* A result other than zero ends the visit, and is returned. -ENOENT if the volume has no list. */
typedef int member_visitor(const struct listed_member *member, void *argument);
MUST_CHECK int members_each(const uint8_t volume_id[VOLUME_ID_BYTES], member_visitor *visit,
                            void *argument);

/* That volume's. As in FSAL_RTP, a malformed file admits nobody. Needs admissions_clear. */
MUST_CHECK int members_read_admissions(const uint8_t volume_id[VOLUME_ID_BYTES],
                                       struct admissions *out);
/* By the name that the volume has for them. -EACCES unless they have a slot that has not ended. */
MUST_CHECK int members_find(const uint8_t volume_id[VOLUME_ID_BYTES], const char *principal,
                            struct listed_member *out);
/*
 * Whom the principal acts as, or -EACCES. It reads the admissions itself. A volume has no list
 * until someone first enters it, and then refuses nobody.
 */
MUST_CHECK int members_look_up(const uint8_t volume_id[VOLUME_ID_BYTES], const char *principal,
                               struct listed_member *out);

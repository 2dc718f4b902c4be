/* Letting a user who has no key slot reach a volume. Call these in an open server's folder. */
#pragma once

#include "common/admissions.h"

enum {
    ADMIT_TAKES_EFFECT_MS = 1100 /* in a running mount, since FSAL_RTP looks once a second */
};
#include "common/fault.h"

/* Makes or withdraws an admission, which it also gives. acts_as may be NULL. */
MUST_CHECK int admit_user(const char *volume, const char *name, const char *acts_as,
                          bool is_renamed, bool withdraw, struct admission *out,
                          struct fault *fault);
/* Needs admissions_clear even after a failure. */
MUST_CHECK int admit_list(struct admissions *out, struct fault *fault);
/* Replaces all admissions to the volume with this id, in hexadecimal. */
MUST_CHECK int admit_replace_volume(const char *volume_id, const struct admissions *new,
                                    struct fault *fault);

/* Letting a user who has no key slot reach a volume. Call these in an open server's folder. */
#pragma once

#include "common/admissions.h"
#include "common/fault.h"

/* Makes or withdraws an admission, which it also gives. acts_as may be NULL. */
MUST_CHECK int admit_user(const char *volume, const char *name, const char *acts_as, bool withdraw,
                          struct admission *out, struct fault *fault);
/* Needs admissions_clear even after a failure. */
MUST_CHECK int admit_list(struct admissions *out, struct fault *fault);
/* Ends all admissions to the volume with this id, in hexadecimal. */
MUST_CHECK int admit_forget_volume(const char *volume_id, struct fault *fault);

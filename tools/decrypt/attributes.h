/* Giving a plain file the owner, xattrs, mode and times of a stored object. */
#pragma once

#include "common/target.h"
#include "tools/decrypt/report.h"
#include "tools/decrypt/stored_copy.h"

/* Reports what the destination refuses, and goes on. */
MUST_CHECK int attributes_restore(struct report *report, struct target target,
                                  const struct stored *stored);

/* The policy service's part in an adoption (docs/reference/roles.md). Hold no lock. */
#pragma once

#include "ganesha-fsal/below.h"
#include "keymgmt/record.h"

/* Becomes NFS4ERR_NXIO. */
#define ENOPOLICY ENXIO

/*
 * Before the new record is stored: has each adoption that it brings into force audited.
 * -ENOTEMPTY if its leaver is admitted.
 */
MUST_CHECK int adoption_audit(const struct record *old, const struct record *new);
/* On a volume's directory: gives the caller a leaver's groups, and writes the value of KEY_GROUPS.
 */
MUST_CHECK int adoption_take_groups(struct handle *directory, const char *leaver,
                                    struct writer *out);

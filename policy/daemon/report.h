/* Reading a file's rules: for people, and for the guard. Both get their answers the same way. */
#pragma once

#include "policy/daemon/acl.h"
#include "policy/daemon/files.h"

MUST_CHECK int report_show(struct call *call);
MUST_CHECK int report_explain(struct call *call);

/*
 * After a revocation: adds to the reply's items the first range of each kind in which the right
 * remains, or may remain by the mode bits.
 */
MUST_CHECK int report_remaining(struct call *call, const struct file *file,
                                const struct extent *extent, const struct acl_entry *revoked);

/* Writes what rights_decode reads. */
MUST_CHECK int report_rights(struct database *database, const struct file *file,
                             const char *principal, struct writer *out);

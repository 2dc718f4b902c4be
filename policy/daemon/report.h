/* Reading a file's rules: for people, and for the guard. Both get their answers the same way. */
#pragma once

#include "policy/daemon/files.h"

MUST_CHECK int report_show(struct call *call);
MUST_CHECK int report_explain(struct call *call);

/* Writes what rights_decode reads. */
MUST_CHECK int report_rights(struct database *database, const struct file *file,
                             const char *principal, struct writer *out);

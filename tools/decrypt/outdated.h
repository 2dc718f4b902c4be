/* What shows that a copy is out of date: the server's log, and the ledgers. */
#pragma once

#include "tools/decrypt/report.h"
#include "tools/decrypt/stored_copy.h"

/* Opens this machine's ledger, if it has one, and compares the record. */
void outdated_open_ledger(struct copy *copy, struct report *report, struct span record);
/* Reads and checks the published ledger of the input's time, and holds it to any head. */
MUST_CHECK int outdated_open_published(struct copy *copy, struct report *report,
                                       const struct decrypt_input *input, struct fault *fault);
/* False, with a finding, if the version is not the latest that is known. */
bool outdated_check(struct copy *copy, struct report *report, const struct stored *stored);

/* Holds a copy against what knows of later states: its server's log, and this machine's ledger. */
#pragma once

#include "tools/decrypt/report.h"
#include "tools/decrypt/stored_copy.h"

/* Opens the ledger, if there is one, and checks the record. A ledger that fails is a finding. */
void outdated_open_ledger(struct copy *copy, struct report *report, struct span record);
/* Reports a version that is outdated, and then gives false. */
bool outdated_check(struct copy *copy, struct report *report, const struct version *version);

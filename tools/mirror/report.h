/* Tells the caller what a run has found. */
#pragma once

#include "tools/mirror/work.h"

/* By stored names, while the index still has the new tree. Returns 1 if there are any. */
MUST_CHECK int report_findings(struct work *work);
/* After the switch, by real names. */
MUST_CHECK int report_missing(struct work *work);

/* Who may enter an export, as whom, and what SECINFO says about it. */
#pragma once

#include "ganesha-fsal/compat.h"

void access_restrict_export(uint16_t export_id);
bool access_is_restricted(uint16_t export_id);

/* Completes the results of SECINFO and SECINFO_NO_NAME for restricted exports. */
void access_advertise(COMPOUND4res *results);
/* Whether any export, as of the first call, takes other flavours than rt-privacy. */
bool access_has_ordinary_export(void);

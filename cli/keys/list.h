/* What `rtnfs key list` prints. */
#pragma once

#include "common/fault.h"
#include "keymgmt/record.h"

MUST_CHECK int key_list_print(const struct record *record, bool as_json, struct fault *fault);

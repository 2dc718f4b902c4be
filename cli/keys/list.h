/* What `rtnfs key list` prints. */
#pragma once

#include "common/buffer.h"
#include "common/fault.h"

MUST_CHECK int key_list_print(struct span stored, bool as_json, struct fault *fault);

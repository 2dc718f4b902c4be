/* Prints who has access to a volume. */
#pragma once

#include "keymgmt/keyring.h"

MUST_CHECK int key_list_print(const struct keyring *keyring, bool as_json, struct fault *fault);

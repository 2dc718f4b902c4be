/* Showing a new recovery key. */
#pragma once

#include "keymgmt/keyring.h"

/* Prints the volume's id and the key's text, durably. Call it before the key is stored. */
MUST_CHECK int recovery_key_print(const struct keyring *keyring, const struct secret *key,
                                  bool as_json, struct fault *fault);

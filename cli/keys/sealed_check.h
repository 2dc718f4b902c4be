/* Keeps a change of the volume record from taking the last key of a sealed range. */
#pragma once

#include "client-module/share/share.h"
#include "keymgmt/record.h"

/*
 * The later record ends one slot. Fails if a sealed range would then open with none, or might. It
 * goes through the volume's names only if the server knows of sealed files.
 */
MUST_CHECK int sealed_check(const struct share *share, const struct keyring *keyring,
                            const struct record *record, struct span later_record,
                            struct fault *fault);

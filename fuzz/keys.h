/* A volume's keys, made with no cost for the passphrase. */
#pragma once

#include "format/header.h"
#include "keymgmt/keyring.h"

#define FUZZ_PRINCIPAL "alice@REALM"

/* Both are made at the first call, and last. */
const struct credential *fuzz_passphrase(void);
const struct new_volume *fuzz_volume(void);
/* The first header of an empty object in that volume. Its data key is all zeros. */
struct header fuzz_header(void);

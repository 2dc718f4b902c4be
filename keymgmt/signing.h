/* Turns a record into the bytes that are stored. */
#pragma once

#include "keymgmt/amendment.h"
#include "keymgmt/secret.h"

/* -EMSGSIZE beyond RECORD_BYTES_MAX. The caller frees *out. */
MUST_CHECK int signing_write(const struct record *record, const struct secret *admin_key,
                             uint8_t **out, size_t *size);
/* The same with no admin key, where only protected keys differ from what was decoded. */
MUST_CHECK int signing_keep(const struct record *record, uint8_t **out, size_t *size);
/* That, and one more amendment. If it is for a guest, the record has their slot already. */
MUST_CHECK int signing_amend(const struct record *record, const struct amendment *amendment,
                             const struct secret *signing_key, uint8_t **out, size_t *size);

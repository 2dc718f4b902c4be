/* Turns a record into the bytes that are stored. */
#pragma once

#include "keymgmt/record.h"
#include "keymgmt/secret.h"

/* -EMSGSIZE beyond RECORD_BYTES_MAX. The caller frees *out. */
MUST_CHECK int signing_write(const struct record *record, const struct secret *admin_key,
                             uint8_t **out, size_t *size);
/* The same with no admin key, where only protected keys differ from the stored record. */
MUST_CHECK int signing_keep(const struct record *record, struct span stored, uint8_t **out,
                            size_t *size);

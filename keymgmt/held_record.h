/* A ring's record as it is now, decoded. */
#pragma once

#include "keymgmt/keyring.h"

/* Starts zeroed. The record borrows the bytes. */
struct held_record {
    uint8_t *bytes;
    size_t size;
    struct record record;
};

MUST_CHECK int held_record_of(const struct keyring *keyring, struct held_record *out);
void held_record_clear(struct held_record *held);

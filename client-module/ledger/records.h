/* The ledger's copy of the volume record. The functions that take a ledger need its lock. */
#pragma once

#include "client-module/ledger/state.h"
#include "client-module/ledger/volumes.h"
#include "keymgmt/record.h"

/* A verified record without its protected keys, which would let a thief guess passphrases. */
struct kept_record {
    uint8_t *bytes;
    size_t size; /* zero for no record */
    struct record decoded;
};

/* Fails as record_decode does. *out needs kept_record_clear even then. */
MUST_CHECK int kept_record_make(struct span stored, struct kept_record *out);
void kept_record_clear(struct kept_record *record);

MUST_CHECK int kept_record_load(struct ledger *ledger, struct kept_record *out);

/* One comparison of a record with the ledger's. */
struct comparison {
    struct span record;
    enum {
        KEEP_NEVER,
        KEEP_NEWER,
        KEEP_ALWAYS
    } keep;
    struct ledger_record_order *out;
};

/* A ledger_work, whose argument is a comparison. */
MUST_CHECK int kept_record_compare(struct ledger *ledger, void *argument);

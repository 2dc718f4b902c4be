/*
 * Every subkey: HKDF salted with the volume id, with one label per purpose
 * (docs/reference/keys.md).
 */
#pragma once

#include "keymgmt/primitive.h"

#define LABEL_PASSPHRASE "rtnfs passphrase"
#define LABEL_RECOVERY "rtnfs recovery"
#define LABEL_SLOT_EPOCH_KEY "rtnfs slot epoch key"
#define LABEL_SLOT_ADMIN_KEY "rtnfs slot admin key"
#define LABEL_SLOT_SIGNING_KEY "rtnfs slot signing key"
#define LABEL_HEIR_SIGNING_KEY "rtnfs heir signing key"
#define LABEL_OLDER_EPOCH "rtnfs older epoch"
#define LABEL_FORMER_KEY "rtnfs former key"
#define LABEL_PEER "rtnfs peer"
#define LABEL_ATTESTATION "rtnfs attestation"
#define LABEL_LEDGER "rtnfs ledger"
#define LABEL_OBJECT_KEYS "rtnfs object keys"
#define LABEL_LATER_DATA_KEY "rtnfs later data key"
#define LABEL_SEALED_BLOCK "rtnfs sealed block"
#define LABEL_HEADER "rtnfs header"
#define LABEL_SPILL "rtnfs spill"
#define LABEL_SPOOL "rtnfs spool"

struct derivation {
    const uint8_t *volume_id;
    struct span input;
    const char *label;
    struct span context;
};

/* Derives from what hkdf_extract last gave the HMAC. */
MUST_CHECK int derive_more(EVP_MAC_CTX *hmac, const char *label, struct span context,
                           uint8_t out[KEY_BYTES]);

MUST_CHECK int derive_secret(struct derivation from, struct secret **out);

/* key_wrap and key_unwrap, under a derived key. */
MUST_CHECK int derive_and_wrap(struct derivation from, const uint8_t key[KEY_BYTES],
                               uint8_t wrapped[WRAPPED_KEY_BYTES]);
MUST_CHECK int derive_and_unwrap(struct derivation from, const uint8_t wrapped[WRAPPED_KEY_BYTES],
                                 uint8_t key[KEY_BYTES]);
/* The same, into a new secret. */
MUST_CHECK int derive_and_open(struct derivation from, const uint8_t wrapped[WRAPPED_KEY_BYTES],
                               struct secret **out);

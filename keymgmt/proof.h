/*
 * Showing that one holds a private key (docs/reference/keys.md). FSAL_RTP links this, so it takes
 * bare keys, and unwraps none.
 */
#pragma once

#include "keymgmt/record.h"

/* X25519 (RFC 7748). A private key is any 32 bytes. -EBADMSG for a peer's key of low order. */
MUST_CHECK int x25519_bare_public(struct span private_key, uint8_t out[PUBLIC_KEY_BYTES]);
MUST_CHECK int x25519_bare_shared(struct span private_key, const uint8_t peer[PUBLIC_KEY_BYTES],
                                  uint8_t out[PUBLIC_KEY_BYTES]);
/* -EBADMSG unless keys can be wrapped to it. */
MUST_CHECK int x25519_check_public(const uint8_t public_key[PUBLIC_KEY_BYTES]);

/* Ed25519 (RFC 8032). -EBADMSG unless the signature is the signer's. */
MUST_CHECK int ed25519_check(const uint8_t signer[PUBLIC_KEY_BYTES], struct span message,
                             const uint8_t signature[SIGNATURE_BYTES]);

/*
 * The proof that goes with a record in place of the one whose digest is `replaces`. The client
 * gives the slot's private key and the server's challenge. The server gives the reverse.
 */
MUST_CHECK int proof_of(struct span private_key, const uint8_t peer[PUBLIC_KEY_BYTES],
                        const uint8_t replaces[DIGEST_BYTES], struct span record,
                        uint8_t out[DIGEST_BYTES]);

/* X25519 (RFC 7748) and Ed25519 (RFC 8032) on raw keys. A private key is any 32 bytes. */
#pragma once

#include "keymgmt/record.h"
#include "keymgmt/secret.h"

MUST_CHECK int x25519_public(const struct secret *private_key, uint8_t out[PUBLIC_KEY_BYTES]);
/* -EBADMSG for a peer whose key is of low order. */
MUST_CHECK int x25519_shared(const struct secret *private_key, const uint8_t peer[PUBLIC_KEY_BYTES],
                             struct secret **out);

MUST_CHECK int ed25519_public(const struct secret *private_key, uint8_t out[PUBLIC_KEY_BYTES]);
MUST_CHECK int ed25519_sign(const struct secret *private_key, struct span message,
                            uint8_t out[SIGNATURE_BYTES]);

/* An Ed25519 key pair as one for X25519 (RFC 7748, section 4.1). */
MUST_CHECK int ed25519_public_as_x25519(const uint8_t public_key[PUBLIC_KEY_BYTES],
                                        uint8_t out[PUBLIC_KEY_BYTES]);
MUST_CHECK int ed25519_private_as_x25519(const struct secret *private_key, struct secret **out);

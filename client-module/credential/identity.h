/* X25519 keys as age writes them: identities are private, and recipients public. */
#pragma once

#include "keymgmt/credential.h"
#include "keymgmt/record.h"

/* Whether any line of the text is meant as an X25519 identity. */
bool identity_resembles(struct span text);
/* Names the kind of the text's first identity that is age's but not X25519, or gives NULL. */
const char *identity_unsupported(struct span text);
/*
 * Reads an identity file, whose origin names it in messages. Gives its private keys, at least one,
 * of 32 bytes each, and passes over unsupported ones. No message quotes the text.
 */
MUST_CHECK int identity_parse(struct span text, const char *origin, struct secret **keys,
                              struct fault *fault);
/* The public key of one such private key, as text. */
MUST_CHECK int identity_recipient(struct span private_key, char out[RECIPIENT_TEXT_BYTES]);
/* Makes a key pair, and the text of its file. */
MUST_CHECK int identity_generate(struct secret **text, char recipient[RECIPIENT_TEXT_BYTES]);

/* Whether the text is a public key, of a supported kind or not. */
bool recipient_resembles(struct span text);
void recipient_format(const uint8_t public_key[PUBLIC_KEY_BYTES], char out[RECIPIENT_TEXT_BYTES]);
MUST_CHECK int recipient_parse(const char *text, uint8_t public_key[PUBLIC_KEY_BYTES],
                               struct fault *fault);

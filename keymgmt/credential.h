/* What a person gives in order to open a volume. client-module/credential/ makes one from text. */
#pragma once

#include "keymgmt/secret.h"

enum {
    RECOVERY_KEY_BYTES = 20,
    RECIPIENT_TEXT_BYTES = 63, /* a public key as age writes it, with its NUL */
};

/* Starts zeroed. */
struct credential {
    enum {
        CREDENTIAL_PASSPHRASE,
        CREDENTIAL_RECOVERY_KEY,
        CREDENTIAL_IDENTITIES,
    } kind;

    /* For the message if it opens nothing. */
    struct fault mistake;                 /* if a passphrase looks like some other key gone wrong */
    char recipient[RECIPIENT_TEXT_BYTES]; /* of the first identity */

    /*
     * As it was given. A passphrase may look like a recovery key, so that kind's text serves as a
     * passphrase too. It is NULL for a key that nobody typed.
     */
    struct secret *text;
    /* A recovery key's bytes, or one or more X25519 private keys. NULL for a passphrase. */
    struct secret *keys;
};

static inline void credential_clear(struct credential *credential)
{
    secret_free(credential->text);
    secret_free(credential->keys);
    *credential = (struct credential){0};
}

#define AUTO_CREDENTIAL SCOPED(credential_clear)

/* Turns a passphrase into a key, slowly: NFC, then Argon2id (RFC 9106). Blocks. */
#pragma once

#include "keymgmt/secret.h"

enum {
    STRETCH_SALT_BYTES = 16,
    /* The server supplies the cost, so it is capped. */
    STRETCH_MEMORY_KIB_MAX = 256 * 1024,
    STRETCH_PASSES_MAX = 8,
    STRETCH_LANES_MAX = 8,
};

struct stretch {
    uint32_t memory_kib;
    uint32_t passes;
    uint32_t lanes;
    uint8_t salt[STRETCH_SALT_BYTES];
};

/* The cost for a new passphrase, with a fresh salt. */
MUST_CHECK int stretch_choose(struct stretch *out);

void stretch_encode(const struct stretch *stretch, struct writer *out);
/* -EBADMSG for a cost beyond the caps. */
MUST_CHECK int stretch_decode(struct reader *in, struct stretch *out);

/* -EILSEQ unless the passphrase is UTF-8. */
MUST_CHECK int stretch_passphrase(const struct stretch *stretch, const struct secret *passphrase,
                                  struct secret **out);

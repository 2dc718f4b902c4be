/* 32-byte keys in Bech32 (BIP 173), as age writes them. The prefix's case is the whole text's. */
#pragma once

#include "common/buffer.h"

enum {
    BECH32_KEY_BYTES = 32,
    BECH32_TAIL_BYTES = 1 + 52 + 6, /* after the prefix: a "1", the key and the checksum */
};

void bech32_encode(const char *prefix, const uint8_t key[BECH32_KEY_BYTES], struct writer *out);
/* -EBADMSG unless the text is exactly what bech32_encode writes. */
MUST_CHECK int bech32_decode(const char *prefix, struct span text, uint8_t key[BECH32_KEY_BYTES]);

/* What a file's rules are kept under. Clients choose ids, so the creator is part of it. */
#pragma once

#include "common/buffer.h"
#include "format/sizes.h"

struct file_identity {
    uint8_t volume_id[VOLUME_ID_BYTES];
    uint8_t object_id[OBJECT_ID_BYTES];
    char principal[256]; /* the first owner of every block */
};

/* The digest of an identity. It names the file in the database, in notices and in its mark. */
struct file_key {
    uint8_t bytes[DIGEST_BYTES];
};

enum {
    IDENTITY_BYTES_MAX = VOLUME_ID_BYTES + OBJECT_ID_BYTES + 256,
    FILE_KEY_TEXT_BYTES = 2 * DIGEST_BYTES + 1,
};

void identity_encode(struct writer *out, const struct file_identity *identity);
MUST_CHECK int identity_decode(struct reader *in, struct file_identity *out);
MUST_CHECK int identity_key(const struct file_identity *identity, struct file_key *out);

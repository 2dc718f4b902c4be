/* Fixed sizes and names of the stored format (docs/reference/format.md). */
#pragma once

enum {
    BLOCK_BYTES = 4096, /* a block, and a tree page */
    ENTRY_BYTES = 32,   /* a leaf entry, or the digest of a page */
    DIGEST_BYTES = 32,
    VOLUME_ID_BYTES = 32,
    OBJECT_ID_BYTES = 16,
    WRAPPED_KEY_BYTES = 40,
    NAME_HASH_BYTES = 16,
    SEAL_OVERHEAD_BYTES = 12 + 16, /* nonce before the ciphertext, tag after it */
};

/* A leaf entry: masked nonce 12, tag 16, and the 4 bytes of entry.h. */
enum {
    ENTRY_KEY_INDEX_AT = 28
};

enum suite {
    SUITE_AES256 = 1,
    SUITE_AES128 = 2,
};

#define HEADER_XATTR "user.rtnfs"
/* Reserved names on the server. Every other stored name is 32 hexadecimal digits. */
#define RESERVED_NAME_PREFIX "rtnfs."
#define DIRECTORY_BODY_NAME "rtnfs.dir"
#define VOLUME_RECORD_NAME "rtnfs.volume"
/* The directory of a volume's published ledger. The names in it begin with the same. */
#define PUBLISHED_NAME "rtnfs.ledger"
#define PUBLISHED_INDEX_NAME PUBLISHED_NAME ".index"

/* How FSAL_RTP lists a snapshot's directory, for one who may have no key
 * (docs/reference/mirror.md). */
#pragma once

#include "format/header.h"

/* On a snapshot's directory. A snapshot's number follows, or zero for all names, and a cursor. */
#define KEY_LISTING "rtnfs.listing."
/* The first cursor. The second passes over names that are new since that snapshot. */
#define LISTING_START "c0000000000000000"
#define LISTING_START_OLD "n"
/* In place of the number and the cursor: gives the directory's own mode, in 2 bytes. */
#define LISTING_MODE "mode"

enum {
    LISTED_MAX = 150, /* in one value */
    LISTED_DIGEST_BYTES = 16,
    LISTED_MODE_MAX = 01777,
};

/* The values are sent. */
enum listed_kind {
    LISTED_FILE,
    LISTED_DIRECTORY,
    LISTED_ABSENT,
    LISTED_DENIED,
    LISTED_DAMAGED,
};

/* The start of the key that a file's rules are kept under, and the like for a directory. */
struct object_key {
    uint8_t bytes[16];
};

/* Only a file or a directory has more than its name and kind. */
struct listed {
    uint8_t name[NAME_HASH_BYTES];
    enum listed_kind kind;
    uint16_t mode;
    uint8_t places; /* of its body, or 255 for more */
    struct object_key key;
    uint8_t digest[LISTED_DIGEST_BYTES]; /* the start of its header's */
};

struct listing_page {
    bool is_partial;  /* the server cannot tell all that has changed since */
    char cursor[256]; /* empty after the last */
    size_t count;
    struct listed items[LISTED_MAX];
};

/* Sets places, key and digest, and gives the header. Fails as header_decode does. */
MUST_CHECK int listed_describe(struct span stored, struct listed *out, struct header *header);

void listing_encode(struct writer *out, const struct listing_page *page);
MUST_CHECK int listing_decode(struct span value, struct listing_page *out);

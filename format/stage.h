/* What a client sends FSAL_RTP to build a transaction (docs/reference/transactions.md). */
#pragma once

#include "common/buffer.h"
#include "format/sizes.h"

/* The rt-privacy export's name in the root of the NFS namespace. */
#define EXPORT_NAME "rtnfs"

/* RFC 8276 keys, which leave out the "user." of the stored name. */
/* The directory in the root, with no entry, in which repair keeps damaged originals. */
#define QUARANTINE_NAME "00000000000000000000000000000000"

#define KEY_HEADER "rtnfs"
#define KEY_GUARD "rtnfs.guard"
#define KEY_STAGE "rtnfs.stage"
#define KEY_RECORD "rtnfs.record"
#define KEY_COMMIT "rtnfs.commit"
#define KEY_REPLACE "rtnfs.replace"
#define KEY_SCRUB "rtnfs.scrub"
#define KEY_KEEP "rtnfs.keep"
#define KEY_RENEW "rtnfs.renew"
#define KEY_INHERIT "rtnfs.inherit"
#define KEY_CALLER "rtnfs.caller"
#define KEY_MEMBER "rtnfs.member"
#define KEY_READ_ONLY "rtnfs.read-only" /* stored on a volume's directory, with any value */
#define KEY_CHALLENGE "rtnfs.challenge"
#define KEY_OWNED "rtnfs.owned"
#define KEY_WRITER "rtnfs.writer"
#define KEY_SEALED "rtnfs.sealed." /* and a principal */
#define KEY_GROUPS "rtnfs.groups." /* likewise */

enum {
    SEALED_IDS_MAX = 500,
    STAGE_HANDLE_BYTES_MAX = 128,
    TRANSACTION_OBJECTS_MAX = 4, /* a rename: two directories, the object, the one it replaces */
    GUARD_RANGES_MAX = 32,       /* writable ranges in the value of KEY_GUARD */
    RECORD_PIECE_BYTES_MAX = 8000,
    VACATED_SECONDS = 60, /* how long a name keeps the rules of a file that is renamed away */
};

enum stage_flag {
    STAGE_CREATE = 1,      /* the header is for the object that this transaction creates */
    STAGE_SET_MODE = 2,    /* change the server's mode; implied by STAGE_CREATE */
    STAGE_PIPELINED = 4,   /* the expected header may still be on its way */
    STAGE_RESERVE = 8,     /* on a conflict, hold other writers off for the retry */
    STAGE_LEAP = 16,       /* the generation may rise by more than one; for the owner */
    STAGE_COMPRESSED = 32, /* it stores a compressed run, so refuse it if the file has rules */
};

struct stage {
    uint32_t flags;
    uint32_t mode;                  /* 01777 at most */
    uint8_t expected[DIGEST_BYTES]; /* of the stored header; zero with STAGE_CREATE */
    struct span header;
    /* For a file that exists, a hint of where it lies: a handle, or none, and a stored name. */
    struct span directory;
    uint8_t name[NAME_HASH_BYTES];
};

#define STAGE_HINT_BYTES_MAX (4 + STAGE_HANDLE_BYTES_MAX + NAME_HASH_BYTES)
#define STAGE_BYTES_MAX (HEADER_BYTES_MAX + 64 + STAGE_HINT_BYTES_MAX)

/* The value of KEY_WRITER: the start of a principal's digest, or zeros if nobody knows. */
struct writer_mark {
    uint8_t bytes[16];
};

MUST_CHECK int writer_mark_of(const char *principal, struct writer_mark *out);
bool writer_mark_equal(struct writer_mark a, struct writer_mark b);

MUST_CHECK int stage_decode(struct span value, struct stage *out);
void stage_encode(struct writer *out, const struct stage *stage);

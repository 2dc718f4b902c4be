/* What stored things cost against their volume's quota (docs/reference/quotas.md). */
#pragma once

#include "format/header.h"

/* An xattr of a volume's directory, which no client can read or set: what quota_parse takes. */
#define KEY_QUOTA "rtnfs.quota"
/* For GETXATTR on a volume's directory: a struct room, or nothing if it has no quota. */
#define KEY_ROOM "rtnfs.room"
/* An xattr of a directory's body, which no client can read or set: a struct dir_size. */
#define KEY_DIR_SIZE "rtnfs.size"

/* No volume gets further than this, so sums of charges cannot wrap. */
#define QUOTA_NONE (INT64_C(1) << 62)
#define QUOTA_EXPECTED "a size of at least 4K, such as 500M, 20G or 2T, or none"

enum {
    CHARGE_INODE_BYTES = BLOCK_BYTES, /* with its header. A directory and its body have one each */
    CHARGE_NAME_BYTES = 128,          /* each of a file's but the first */
    CHARGE_ENTRY_BLOCKS_MAX = 1,      /* by which one new name raises its directory's dir_size */
    BATCH_CHARGE_MAX = 8 * 1024 * 1024, /* that a mount lets one batch add */
    QUOTA_TEXT_BYTES = 24,
    DIR_SIZE_BYTES = 16,
};

/* A total, or the change of one. */
struct charge {
    int64_t bytes;
    int64_t files; /* bodies, and so directories too */
};

/* It wraps, so a change can always be taken off again. */
void charge_add(struct charge *sum, struct charge change);
void charge_subtract(struct charge *sum, struct charge change);
void charge_encode(struct writer *out, struct charge charge);
MUST_CHECK int charge_decode(struct reader *in, struct charge *out);

/* How many of a stored directory's own blocks are charged, beyond its first. Zero for most. */
struct dir_size {
    uint64_t generation; /* of its header */
    uint32_t blocks;     /* from then on */
    uint32_t blocks_before;
};

void dir_size_encode(struct writer *out, struct dir_size size);
/* Zero if the value is empty or damaged. */
struct dir_size dir_size_decode(struct span value);
uint32_t dir_size_blocks_at(struct dir_size size, uint64_t generation);

int64_t charge_of_body(uint64_t blocks, uint32_t spill_bytes);
/* By the stored header, or by the file's size if that is missing or damaged. */
int64_t charge_of_stored(struct span header, uint64_t size, struct dir_size dir_size);

/* Takes QUOTA_EXPECTED. */
MUST_CHECK int quota_parse(const char *text, int64_t *out);
void quota_spell(int64_t quota, char out[QUOTA_TEXT_BYTES]);
/* From the value of KEY_QUOTA. */
MUST_CHECK int quota_decode(struct span value, int64_t *out);

struct room {
    uint64_t quota_bytes;
    uint64_t free_bytes;
    uint64_t files;
};

void room_encode(struct writer *out, const struct room *room);
MUST_CHECK int room_decode(struct span value, struct room *out);

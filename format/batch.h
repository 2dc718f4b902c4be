/* Numbered updates, and the manifest of a batch (docs/reference/batches.md). */
#pragma once

#include "format/stage.h"

#define KEY_NUMBER "rtnfs.number"
#define KEY_APPLIED "rtnfs.applied." /* and a mount id, in hexadecimal */
#define KEY_FORGET "rtnfs.forget"
#define KEY_MANIFEST "rtnfs.manifest"
#define KEY_BATCH "rtnfs.batch"
#define KEY_MADE "rtnfs.made"
#define KEY_BURST "rtnfs.burst" /* one byte: whether the mount may begin to fill another batch */

enum {
    NUMBER_SLOTS = 60,
    SPOOL_SLOT = 0, /* the others are for lone changes */
    NUMBER_BYTES = 25,

    BATCH_OBJECTS_MAX = 512,
    BATCH_NAMES_MAX = 1024,
    BATCH_WRITES_MAX = 4096,
    BATCH_OBJECT_WRITES_MAX = 255,
    BATCH_BODY_BYTES_MAX = 3 * 1024 * 1024,
    BATCH_STEPS_MAX = 65536, /* by which a generation may rise */
    BATCH_HANDLE_BYTES_MAX = 128,
    BATCH_NOBODY = 0xffff,

    MANIFEST_PIECE_BYTES_MAX = 8000,
    MANIFEST_BYTES_MAX = 64 * MANIFEST_PIECE_BYTES_MAX,
    MADE_PER_PAGE = 50, /* objects in one value of KEY_MADE */
};

/* It is applied only if the slot's last number is below `first`, and then `last` is that. */
struct update_number {
    uint64_t mount_id;
    uint8_t slot;
    uint64_t first; /* zero for an update that has no number */
    uint64_t last;
};

void update_number_encode(struct writer *out, const struct update_number *number);
MUST_CHECK int update_number_decode(struct reader *in, struct update_number *out);

/* Whole places, whose bytes are the next in the batch's body. */
struct manifest_write {
    uint64_t offset;
    uint32_t length;
};

struct manifest_object {
    bool is_directory;
    struct span handle; /* empty for a new object */
    struct stage stage;
    uint8_t write_count;
    const struct manifest_write *writes;
};

/* One stored name, and the objects that it leads to. These are places in the list, or nobody. */
struct manifest_name {
    uint16_t directory;
    uint8_t hash[NAME_HASH_BYTES];
    uint16_t before;
    uint16_t after;
};

struct manifest {
    struct update_number number;
    uint16_t object_count;
    uint16_t name_count;
    struct manifest_object objects[BATCH_OBJECTS_MAX];
    struct manifest_name names[BATCH_NAMES_MAX];
    struct manifest_write writes[BATCH_WRITES_MAX];
};

/* At least as much as manifest_encode writes for an object, apart from its header and writes. */
#define MANIFEST_OBJECT_BYTES (BATCH_HANDLE_BYTES_MAX + 64 + STAGE_HINT_BYTES_MAX)
#define MANIFEST_WRITE_BYTES 12
#define MANIFEST_NAME_BYTES (NAME_HASH_BYTES + 6)

void manifest_encode(struct writer *out, const struct manifest *manifest);
/*
 * Checks all that does not depend on headers or on what is stored: that the writes use up a body of
 * this size, that no name changes twice, and that each new object, and no directory, gains a name.
 * *out borrows from the bytes, and must not move.
 */
MUST_CHECK int manifest_decode(struct span bytes, size_t body_bytes, struct manifest *out);
/* For each object, the names that it gains less those that it loses. */
void manifest_count_gains(const struct manifest *manifest, int gains[BATCH_OBJECTS_MAX]);

/*
 * The net effect of some updates, and sending it as one (docs/reference/batches.md). One thread at
 * a time.
 */
#pragma once

#include "client-module/volume/update/txn.h"
#include "object/directory.h"

enum {
    BATCH_PIECES_MAX = BATCH_BODY_BYTES_MAX / BLOCK_BYTES
};

/* What one update does to one name. Either object may be NULL. */
struct name_step {
    struct object *directory;
    const struct dir_name *name;
    struct object *before;
    struct object *after;
};

/* A sealed transaction. `made` stands for its new object. */
struct batch_update {
    struct txn *txn;
    struct object *made;
    const struct name_step *steps;
    size_t step_count;
};

/* The stored bytes for one place. */
struct batch_piece {
    uint64_t at;
    struct page *page; /* held */
    struct batch_piece *next;
};

struct batch_object {
    struct object *object; /* held */
    bool is_new;
    uint8_t expected[DIGEST_BYTES];
    struct version *version; /* held; the last */
    bool mode_changed;
    bool was_cut;
    struct batch_piece *pieces; /* by place */
    unsigned piece_count;
    uint16_t place; /* in the manifest, or nobody */
};

struct batch_name {
    struct batch_object *directory, *before, *after;
    uint8_t hash[NAME_HASH_BYTES];
};

struct batch {
    struct volume *volume;
    struct update_number number;
    unsigned update_count;
    size_t manifest_bytes; /* at most */
    size_t piece_count;
    int64_t charge_bytes; /* at most, against the quota */
    int64_t begun_ns;

    size_t object_count, name_count;
    struct batch_object objects[BATCH_OBJECTS_MAX];
    struct batch_name names[BATCH_NAMES_MAX];
    struct batch_piece *free_pieces;
    struct batch_piece pieces[BATCH_PIECES_MAX];
};

/* NULL if out of memory. */
struct batch *batch_new(struct volume *volume);
/* Leaves it empty. An object that still shows the batch's version goes back to the server's. */
void batch_clear(struct batch *batch);
void batch_free(struct batch *batch);
DEFINE_AUTO(struct batch, batch_free)

/* Whether any batch could carry the transaction. */
bool batch_can_carry(const struct txn *txn);
/* About what it takes on the wire, or would with the update, which may be NULL. */
size_t batch_bytes(const struct batch *batch, const struct batch_update *update);
bool batch_has_room(const struct batch *batch, const struct batch_update *update);
void batch_add(struct batch *batch, const struct batch_update *update);

/* Sends it, and has the volume take its versions and handles. After a failure it may be sent again.
 */
MUST_CHECK int batch_send(struct batch *batch);
/* Sends one transaction as a batch of its own, and waits. VERDICT_OVERTAKEN on a conflict. */
MUST_CHECK int batch_send_alone(struct txn *txn, const struct name_step *steps, size_t step_count);

/* A record in the log: all that it takes to finish one transaction (docs/reference/crashes.md). */
#pragma once

#include "format/batch.h"
#include "format/charge.h"

enum {
    TRANSACTION_EDITS_MAX = 100,                    /* Ganesha's limit on a COMPOUND's operations */
    REDO_OBJECTS_MAX = TRANSACTION_OBJECTS_MAX + 1, /* a new object comes last */
    REDO_MOVES_MAX = 2 * BATCH_NAMES_MAX,
    REDO_NOBODY = 0xff,
};

#define REDO_ALL_LOGGED UINT64_MAX

/* The values of both enums are stored. */
struct edit {
    enum edit_kind {
        EDIT_WRITE,
        EDIT_ALLOCATE,
        EDIT_DEALLOCATE
    } kind;
    uint64_t offset;
    uint64_t length;
    const uint8_t *data; /* borrowed */
};

enum name_change_kind {
    NAME_NONE,
    NAME_CREATE_FILE,
    NAME_CREATE_DIRECTORY,
    NAME_LINK,
    NAME_REMOVE,
    NAME_RENAME,
    NAME_BATCH, /* any number of changes, as moves */
};

/* The part of an edit that lies between two offsets, which may be empty. */
struct edit edit_clip(struct edit edit, uint64_t from, uint64_t to);
bool name_change_creates(enum name_change_kind kind);

struct redo_object {
    struct span header;     /* whose volume, id and principal name the object */
    struct span old_header; /* empty for a new object */
    struct span body;       /* handles, as hints */
    struct span directory;  /* empty unless its names or its mode change */
    bool sets_mode;
    uint16_t mode;
    uint8_t edit_count;
    uint64_t direct_from; /* edits from this offset on bypassed the log; or REDO_ALL_LOGGED */
    const struct edit *edits;
    struct dir_size dir_size; /* the note that it made, or with a generation of zero none */
};

/* Between a stored name and a name in the temp directory (batch/moves.h). */
struct redo_move {
    bool is_out; /* of the directory */
    uint16_t directory;
    uint16_t object;
    uint16_t temp;
    uint8_t hash[NAME_HASH_BYTES];
};

struct redo_number {
    uint64_t mount_id;
    uint32_t uid;
    uint8_t slot;
    uint64_t value; /* zero for none */
};

struct redo {
    struct redo_object *objects;
    enum name_change_kind kind;
    uint16_t object_count;
    struct redo_number number;
    struct charge charge; /* by which it changes what its volume uses */

    /* Places in objects, or REDO_NOBODY. A new volume's `to` is nobody. */
    uint8_t from, to, subject;
    char from_name[256]; /* for a creation, the name in the temp directory */
    char to_name[256];

    /* A batch has these instead. */
    uint16_t move_count;
    struct redo_move *moves;
    uint64_t temp_prefix;

    struct edit *decoded_edits;
};

/* At least as much as redo_encode writes. */
size_t redo_room(const struct redo *redo);
/* Leaves out whatever bypassed the log. */
void redo_encode(struct writer *out, const struct redo *redo);
/* *out borrows from the record, and needs redo_clear even after a failure. */
MUST_CHECK int redo_decode(struct span record, struct redo *out);
void redo_clear(struct redo *decoded);
MUST_CHECK int redo_volume_id(const struct redo *redo, uint8_t out[VOLUME_ID_BYTES]);

/* Makes a stored object, with real keys and digests, from a list of what lies where in its tree. */
#pragma once

#include "object/version.h"

enum {
    PATCHES_MAX = 12,
    ITEMS_MAX = PATCHES_MAX * (HEIGHT_MAX + 1),
};

/* A block's plaintext is level 0, and tree pages follow. Any level above the tree is its top. */
enum {
    LEVEL_CLEAR_HEADER = HEIGHT_MAX + 2,
    LEVEL_EXTENSIONS, /* the offset has flags; from the server, it is what the guard says */
    LEVEL_COUNT
};

enum extensions_flag {
    EXTENSIONS_SEALED = 1,
    EXTENSIONS_SPILLED = 2,
};

struct patch {
    unsigned level;
    uint64_t index;
    size_t offset;
    struct span bytes;
    bool by_server; /* they are XORed into what is stored, and no digest or tag is made to fit */
};

struct item {
    unsigned level;
    uint64_t index;
    uint8_t *plain;
    uint8_t *stored;
};

/* All of its memory is scratch. */
struct forged {
    struct header header;
    struct meta meta;
    struct span stored_header;
    struct span stored_spill;
    struct span guard;
    size_t item_count;
    struct item items[ITEMS_MAX];
};

/* An object with no data yet. */
struct forged *forge_begin(const uint8_t id[OBJECT_ID_BYTES], mode_t type, uint64_t size);
/* Brings each patch within the object first. Fails if no header can be made of the result. */
MUST_CHECK int forge_finish(struct forged *object, struct patch *patches, size_t count);

/* What the key holder wrote. NULL for a hole. */
const uint8_t *forged_block(struct forged *object, uint64_t index);
/* What a READ of whole places gives. */
struct span forged_read(const struct forged *object, uint64_t offset, size_t size);

/* Extensions that seal blocks 1 and 2 of the object to the volume's first slot. */
struct span forge_sealed_range(const uint8_t id[OBJECT_ID_BYTES]);

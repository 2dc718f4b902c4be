/* The entries of one directory that may differ between two moments. It reads little else. */
#pragma once

#include "client-module/volume/objects.h"

enum side {
    BEFORE,
    AFTER,
    SIDES
};

struct suspect {
    uint64_t position;
    uint8_t id[OBJECT_ID_BYTES];
    mode_t type;
    bool is_in[SIDES]; /* with both, the name has kept its object, which may have changed */
    char *name;
};

/* Starts zeroed. */
struct suspects {
    struct suspect *items;
    size_t count, capacity;
};

struct suspects_query {
    struct object *directory[SIDES]; /* with NULL for one, all of the other's entries are meant */
    int64_t number;                  /* of the earlier snapshot */
    bool wants_all;                  /* whatever the server says has changed */
};

/* Blocks. Needs suspects_clear even after a failure. */
MUST_CHECK int suspects_find(struct suspects_query query, struct suspects *out);
void suspects_clear(struct suspects *suspects);

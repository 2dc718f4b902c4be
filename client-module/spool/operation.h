/* What a program asked for, as the spool keeps it (docs/reference/spool.md). */
#pragma once

#include "client-module/nfs/call.h"
#include "client-module/store/store.h"
#include "format/batch.h"

#include <limits.h>

enum {
    /* A write's bytes, or half as many with a flag for each, and all the rest. */
    OPERATION_BYTES_MAX = STORE_WRITE_BYTES_MAX + 256 * 1024
};

/* The values are stored. */
enum operation_kind {
    OPERATION_MAKE,   /* `to` */
    OPERATION_WRITE,  /* `to` */
    OPERATION_CHANGE, /* `to` */
    OPERATION_LINK,   /* gives the object of `from` the name of `to` */
    OPERATION_REMOVE, /* `from` */
    OPERATION_RENAME, /* the object of `to`, if any, is replaced */
};

/* A name, and the object that it led to. */
struct spot {
    char path[PATH_MAX]; /* from the root, which is empty; each name follows a slash */

    /* The nearest directory above that the server had, which another client may move. */
    uint16_t anchor_end; /* in the path */
    uint8_t anchor_id[OBJECT_ID_BYTES];
    struct nfs_fh anchor;

    uint32_t mode; /* with the type; zero if there was no object */
    uint8_t id[OBJECT_ID_BYTES];
    struct nfs_fh fh; /* empty if the server did not have it yet */
    uint64_t size;
    bool has_other_names;
    uint64_t foreign_generation; /* the last that another client wrote, or zero */
};

struct operation {
    enum operation_kind kind;
    uint64_t writer_id;
    struct spot from, to;
    /* A make has its change here too, as a change does. The object is unused. */
    struct store_write write;
    uint64_t rdev;
    struct span target; /* of a symbolic link */
    /* One that was sent alone and not answered has the number that it went with. */
    uint8_t slot;
    uint64_t number;

    char xattr_names[STORE_XATTRS_MAX][256]; /* for operation_decode */
};

/* At least as much as operation_encode writes. */
size_t operation_room(const struct operation *operation);
void operation_encode(struct writer *out, const struct operation *operation);
/* *out borrows from the bytes, and must not move. */
MUST_CHECK int operation_decode(struct span bytes, struct operation *out);

bool operation_has_from(const struct operation *operation);
bool operation_has_to(const struct operation *operation);
/* The last name in the path, or NULL for the root. */
const char *spot_name(const struct spot *spot);

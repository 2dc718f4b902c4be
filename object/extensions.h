/*
 * The tagged list that holds an object's link target, xattrs, seals and more
 * (docs/reference/format.md).
 */
#pragma once

#include "common/buffer.h"
#include "object/reservation.h"
#include "object/verdict.h"

enum {
    EXTENSIONS_BYTES_MAX = 252 * 1024,
    LINK_TARGET_BYTES_MAX = 4095,
};

struct xattr_change {
    const char *name;
    struct span value;
    bool remove;
    int flags; /* XATTR_CREATE: must be absent. XATTR_REPLACE: must be present. */
};

/* VERDICT_NEWER_FORMAT for an unknown critical tag, VERDICT_DAMAGED for damage. The rest need this
 * first. */
MUST_CHECK int extensions_check(struct span list);

/* -ENODATA if there is none. */
MUST_CHECK int extensions_target(struct span list, struct span *out);
MUST_CHECK int extensions_xattr(struct span list, const char *name, struct span *out);
/* Each name ends in NUL. They never take more room than the list. */
void extensions_xattr_names(struct span list, struct writer *out);

void extensions_put_target(struct writer *out, const char *target);
/* Copies the list with one xattr changed. Unknown tags are kept. */
MUST_CHECK int extensions_set_xattr(struct span list, const struct xattr_change *xattr,
                                    struct writer *out);

void extensions_reservation(struct span list, struct reservation *out);
/* Copies the list with this reservation in place of its own. */
void extensions_set_reservation(struct span list, const struct reservation *reservation,
                                struct writer *out);

struct sealed_key;

/* Returns 1 with the next sealed range's key, still encoded, or 0 at the end. */
MUST_CHECK int extensions_next_sealed(struct reader *list, struct span *value);
/* Copies all but those keys. */
void extensions_copy_unsealed(struct span list, struct writer *out);
void extensions_put_sealed(struct writer *out, const struct sealed_key *key);

/* The same three for the declarations of their owners. */
MUST_CHECK int extensions_next_declaration(struct reader *list, struct span *value);
void extensions_copy_undeclared(struct span list, struct writer *out);
void extensions_put_declaration(struct writer *out, struct span value);

/* The form inside a seal: a length, the list, and zeros that hide the length. */
void extensions_pad(struct writer *out, struct span list, size_t padded_size);
MUST_CHECK int extensions_unpad(struct span padded, struct span *list);

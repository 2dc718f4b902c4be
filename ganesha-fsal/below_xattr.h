/*
 * The one adapter for xattrs in the FSAL below, since FSALs differ in which methods they offer.
 * Keys leave out "user.". No permission is checked. -ENODATA means that there is no such key.
 */
#pragma once

#include "common/buffer.h"
#include "ganesha-fsal/handle.h"

enum {
    XATTR_KEY_BYTES_MAX = 250,    /* Linux allows 255, with the "user." */
    XATTR_VALUE_BYTES_MAX = 8191, /* what Ganesha takes from the wire */
};

struct xattr_value {
    size_t size;
    uint8_t bytes[XATTR_VALUE_BYTES_MAX + 1];
};

typedef void xattr_visitor(const char *key, void *argument);

MUST_CHECK int below_xattr_get(struct handle *handle, const char *key, struct xattr_value *out);
MUST_CHECK int below_xattr_set(struct handle *handle, const char *key, struct span value,
                               setxattr_option4 option);
MUST_CHECK int below_xattr_remove(struct handle *handle, const char *key);
MUST_CHECK int below_xattr_list(struct handle *handle, xattr_visitor *visit, void *argument);

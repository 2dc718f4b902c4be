/* Gives a client an object's header, once no other holds a write lease on it. Hold no lock. */
#pragma once

#include "format/lease.h"
#include "ganesha-fsal/below_xattr.h"

/* Whether the key asks for a header, with or without a lease. */
bool headers_is_key(const char *key);
/* Leaves the body locked for the READs that follow. */
MUST_CHECK int headers_get(struct handle *object, const char *key, struct xattr_value *out);
/* Whether this is the object that a batch made with that header. If it is unchanged, leases it. */
bool headers_lease_made(struct handle *object, struct span header, bool is_repeat,
                        struct lease_grant *out);
/* For KEY_RECALL, which an owner sends once a file has got rules. */
MUST_CHECK int headers_recall(struct handle *object);

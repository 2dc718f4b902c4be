/*
 * Reads everything in a store, on several threads. The store does the checking: STORE_DAMAGED
 * is damage, and -EIO proves nothing.
 * Memory grows with the depth of the tree and with hard links that are only partly met, and not
 * with the size of a file or directory. Others may change the store meanwhile.
 */
#pragma once

#include "client-module/store/store.h"
#include "tools/verify/stretches.h"

enum verify_finding {
    VERIFY_DAMAGED,
    VERIFY_DENIED,    /* the caller may not read all of it, so it is not known to be sound */
    VERIFY_SEALED,    /* likewise, for want of a key */
    VERIFY_UNCHECKED, /* likewise, since the server failed, or it is in a newer format */
    VERIFY_FINDINGS,
};

struct verify_totals {
    uint64_t directories;
    uint64_t files; /* all other objects, each once however many names it has */
    uint64_t bytes;
    uint64_t findings[VERIFY_FINDINGS];
    bool met_all; /* no name can have been missed; set at the end */
};

/* Called from any thread, one call at a time. A path starts with a slash, and is raw bytes. */
struct verify_observer {
    /* With no ranges, the finding is for the whole object. */
    void (*found)(void *context, enum verify_finding finding, const char *path,
                  const struct stretches *ranges);
    void (*progress)(void *context, const struct verify_totals *totals); /* may be NULL */
    void *context;
};

/* Findings are not failures. -ETIMEDOUT and the like end the walk, with the totals so far. */
MUST_CHECK int verify_store(struct store *store, struct verify_observer observer,
                            struct verify_totals *out);

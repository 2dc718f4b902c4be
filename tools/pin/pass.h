/*
 * One walk through what is pinned, and the directories on the way to it. It works in a volume of
 * its own, so that it takes no lease, and pushes nothing out of the mount's memory.
 */
#pragma once

#include "client-module/cache/pin_file.h"
#include "client-module/store/store.h"

enum pin_pass_kind {
    PASS_MEASURE, /* asks the server for every header, and fetches nothing */
    PASS_FETCH,   /* asks likewise, and verifies all that the cache has */
    PASS_FOLLOW,  /* fetches only what the ledgers say has changed, or what is not whole */
};

/* Starts with the first six. */
struct pin_pass {
    enum pin_pass_kind kind;
    struct store *mounted;
    const struct pin_paths *paths;
    bool sweeps; /* they are all the pins, so it unpins the rest */
    /* Called often, from any thread. Once it says no, the pass ends with -EINTR. */
    bool (*proceed)(const struct pin_pass *pass);
    void *context;

    _Atomic uint64_t objects; /* that are pinned */
    _Atomic uint64_t
        bytes; /* that they take; or in a pass that fetches, of those that it has done */
    _Atomic uint64_t new_bytes; /* of those, the ones that are not pinned yet */
    _Atomic uint64_t closed;    /* objects that may not be cached */
    _Atomic uint64_t damaged;
    _Atomic bool has_missed; /* something that changed under it */
};

/* Blocks, but gives -ETIMEDOUT once the server is away. -ENOSPC if something did not fit. */
MUST_CHECK int pin_pass_run(struct pin_pass *pass);

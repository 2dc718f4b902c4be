/* For whom the present thread works, so that the network can serve the most pressing first. */
#pragma once

#include "common/cleanup.h"

#include <stdbool.h>

enum demand_kind {
    DEMAND_UPKEEP,  /* any thread that has not said otherwise */
    DEMAND_STREAM,  /* ahead of a program's reads, or behind its writes */
    DEMAND_AWAITED, /* a program waits for it */
    DEMAND_KINDS,
};

enum {
    /* What is awaited goes first, up to this size. It covers the kernel's usual reads. */
    DEMAND_SMALL_BYTES_MAX = 256 * 1024
};

struct demand {
    enum demand_kind kind;
    /* NULL, or what turns true once nobody wants the result. Calls may then give -ECANCELED. */
    const _Atomic bool *is_dropped;
};

/* For the rest of the scope. It takes the members of a demand. */
#define DEMAND(...)                                                                                \
    SCOPED(demand_restore)                                                                         \
    __attribute__((unused)) const struct demand demand_ =                                          \
        demand_set((struct demand){.kind = __VA_ARGS__})

struct demand demand_now(void);
/* Gives what it was. */
struct demand demand_set(struct demand wanted);
void demand_restore(const struct demand *before);

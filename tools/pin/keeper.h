/* A mount's thread that keeps what is pinned current, and the pinning itself. Thread-safe. */
#pragma once

#include "common/fault.h"
#include "tools/pin/pass.h"

struct pin_keeper;

/* For a mounted volume that has a disk cache. It also has that give way on a disk that fills. */
MUST_CHECK int pin_keeper_start(struct store *mounted, struct pin_keeper **out);
void pin_keeper_stop(struct pin_keeper *keeper);
void pin_keeper_free(struct pin_keeper *keeper);
/* Waits until no pass runs. They stop soon after the ring is locked. */
void pin_keeper_quiesce(struct pin_keeper *keeper);

struct pin_state {
    bool is_current; /* as far as this machine knows */
    struct fault trouble;
};

/* Never blocks. */
struct pin_state pin_keeper_state(struct pin_keeper *keeper);

/*
 * The rest block. Paths are from the root, which is "/". The pass has `proceed` and its context,
 * and is left with the counts. A pin that fails is not kept, unless it was there before.
 */
MUST_CHECK int pin_keeper_pin(struct pin_keeper *keeper, const char *path, struct pin_pass *pass,
                              struct fault *fault);
MUST_CHECK int pin_keeper_unpin(struct pin_keeper *keeper, const char *path, struct fault *fault);
/* Has a pass now if one is due, but for no longer than this. */
void pin_keeper_catch_up(struct pin_keeper *keeper, int64_t patience_ns);
/* For someone who has been removed. */
void pin_keeper_unpin_all(struct pin_keeper *keeper);

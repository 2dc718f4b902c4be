/*
 * What the buffered writes of all objects share: a bound on their memory, the threads that write
 * them, and the flusher, which has each sent within about a second. Thread-safe.
 */
#pragma once

#include "client-module/store/store.h"
#include "common/pool.h"

struct write_behind;

MUST_CHECK int write_behind_new(struct store *store, struct write_behind **out);
/* Every queue must have been flushed. */
void write_behind_free(struct write_behind *behind);
/* After that too: waits until no plaintext is left in a buffer or on a thread's stack. */
void write_behind_wipe(struct write_behind *behind);

/* The rest is for update_queue.c. Only the first blocks. */

void write_behind_wait_for_room(struct write_behind *behind);
void write_behind_count(struct write_behind *behind, size_t added, size_t removed);
/* Jobs start in the order of these calls. */
void write_behind_submit(struct write_behind *behind, struct job *job);

/* Stands for a buffer that still takes bytes, so that the flusher can find it. */
struct flush_timer {
    struct store_object *object;
    int64_t started_ns;
    struct flush_timer *prev, *next;
};

void write_behind_start_timer(struct write_behind *behind, struct flush_timer *timer);
void write_behind_stop_timer(struct write_behind *behind, struct flush_timer *timer);

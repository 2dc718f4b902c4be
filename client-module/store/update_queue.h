/*
 * Each object's queue of this process's updates, which take effect in its order. Thread-safe.
 *
 * An update is either a buffered write, whose bytes the queue owns and has a thread of
 * write_behind.h write, or is carried out by the thread that joined. Only the last one can be a
 * buffer that still takes bytes, so whatever joins behind it has it sent.
 *
 * An *exclusive* update waits to be first, and may be in several queues. A *pipelined* one, as
 * every write is, waits only until those ahead have been sent. It may build on the *proposal* of
 * the last of them, which is the state that that one will leave if it succeeds.
 */
#pragma once

#include "client-module/store/store.h"

struct update {
    struct store_object *object;
    bool is_pipelined;
    bool
        keeps_contents; /* so it may go ahead of a buffer that is filling, and leave that to fill */

    /* The rest starts zeroed, and is the queue's, under its lock. */
    bool is_sent;
    bool builds_on_proposal;
    bool base_has_failed; /* that proposal */
    int inherited_error;  /* a write ahead has failed for good */
    void *proposal;
    struct store *store;
    struct buffered_write *buffered; /* that this is part of, or NULL */
    pthread_cond_t wake;
    struct update *prev, *next;
};

/* For whoever carries an update out. */

/*
 * Joins the queues of distinct objects at once, so that updates cannot deadlock. It waits only for
 * a copy into a buffer.
 */
void update_join(struct store *store, struct update *updates, size_t count);
void update_leave(struct update *update);
/* Waits until nothing is ahead. */
void update_wait_first(struct update *update);
/*
 * Waits until all that is ahead has been sent, and gives a reference to the last proposal, or NULL
 * if nothing is ahead. Fails if a write ahead has failed for good.
 */
MUST_CHECK int update_wait_sent(struct update *update, void **proposal);
/* Once it has been sent: lets the next one build on this. The queue takes a reference. */
void update_propose(struct update *update, void *proposal);
/* After an attempt that was not applied. Waits to be first, and fails what was built on it. */
void update_withdraw(struct update *update);
/* In a store with no proposals: waits until all ahead has been sent, and lets the next one pass. */
void update_run_alongside(struct update *update);

/* Writes behind all that is queued, on this thread. A failure discards no buffer. */
MUST_CHECK int update_queue_write_now(struct store *store, struct store_write *write);

/* For whoever buffers writes to an object. It must flush before this or the object goes. */
struct write_owner {
    struct store *store;
    struct write_behind *behind;
    struct store_object *object;
    /* These two run under the queue's lock, and must not use it or wait for the network. */
    int (*accept)(void *context); /* bytes have room now; a failure turns them away */
    /* A buffer could not be written. Those behind it that had not started go with it, untold. */
    void (*failed)(void *context, int result);
    void *context;
};

/* Copies the bytes, and notes the time of the write. May wait for room. */
MUST_CHECK int update_queue_add_bytes(const struct write_owner *owner, struct store_extent bytes,
                                      bool append);
/* Queues a change, which has no size and no xattrs, behind the bytes. -EBUSY if that is full. */
MUST_CHECK int update_queue_add_change(const struct write_owner *owner,
                                       const struct store_change *change);

/* Waits until everything buffered so far has been written, or has failed. */
void update_queue_flush(struct store_object *object);
/*
 * Flushes if anything buffered could lie in this range. Returns where the bytes that are still
 * buffered end, or zero: they all lie outside the range, so before that the store's end is a hole.
 */
uint64_t update_queue_flush_range(struct store_object *object, uint64_t offset, uint64_t size);
/* Has a buffer that still takes bytes sent, if it was begun by then. Does not wait for that. */
void update_queue_send_older(struct store_object *object, int64_t begun_by_ns);

/* The sum of what is buffered. */
struct unwritten {
    struct store_change change;
    uint64_t end;
    size_t bytes;
};

bool update_queue_has_unwritten(struct store_object *object);
void update_queue_unwritten(struct store_object *object, struct unwritten *out);
void unwritten_apply(const struct unwritten *unwritten, struct stat *stat);

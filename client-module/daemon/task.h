/*
 * Long work that needs a mount's keys, and so runs in its daemon. A task is one JSON request on the
 * control socket. The daemon answers with any number of notes, and then with an object that has
 * "done" or "error". The work stops when the caller hangs up, and the daemon keeps nothing of it.
 */
#pragma once

#include "client-module/daemon/control.h"
#include "client-module/share/share.h"
#include "format/snapshot.h"
#include "tools/rekey/workers.h"

struct task {
    const struct share *share;
    struct keyring *keyring;
    struct store *store;
    struct store *snapshots;   /* volume/snapshot/folder.h */
    struct pin_keeper *keeper; /* NULL if nothing can be pinned */
    bool read_only;
    int connection;
    const atomic_bool *closing;

    /* These start zeroed. */
    struct workers workers;
    _Atomic int64_t next_progress_ns;
};

void task_serve(struct task *task, struct span request);
/* Waits until no task runs. They stop soon after the ring is locked. */
void task_quiesce(void);

/* For the tasks. */

/* False once its caller has gone, or the mount is ending or locked. */
bool task_is_wanted(const struct task *task);
/* Takes the note, and waits until the caller has room for it. From any thread. */
void task_send(const struct task *task, json_t *note);
/* Whether it is time to tell the caller of its progress. Then do so, with a note that may be
 * dropped. */
bool task_progress_is_due(struct task *task);
void task_send_progress(const struct task *task, json_t *progress);
/* Any bytes, as one line of valid text. */
json_t *task_text(const char *text);
/* For a range that ends before this block: its last, or null if it has no end. */
json_t *task_last_block(uint64_t end);
/* Adds "snapshots": those after one number and up to another, each with "name" and "ends". */
MUST_CHECK int task_name_snapshots(const struct snapshot_list *list, int64_t after, int64_t last,
                                   json_t *reply);
MUST_CHECK int task_require_writable(const struct task *task, struct fault *fault);

/* They add to the last reply. A failure with no fault is put into words for them. */
MUST_CHECK int task_adopt(struct task *task, json_t *request, json_t *reply, struct fault *fault);
MUST_CHECK int task_diff(struct task *task, json_t *request, json_t *reply, struct fault *fault);
MUST_CHECK int task_pin(struct task *task, json_t *request, json_t *reply, struct fault *fault);
MUST_CHECK int task_unpin(struct task *task, json_t *request, json_t *reply, struct fault *fault);
MUST_CHECK int task_rekey(struct task *task, json_t *request, json_t *reply, struct fault *fault);
MUST_CHECK int task_snapshots(struct task *task, json_t *request, json_t *reply,
                              struct fault *fault);
MUST_CHECK int task_seal(struct task *task, json_t *request, json_t *reply, struct fault *fault);
MUST_CHECK int task_expand(struct task *task, json_t *request, json_t *reply, struct fault *fault);
MUST_CHECK int task_list_sealed(struct task *task, json_t *request, json_t *reply,
                                struct fault *fault);

/* The daemon's side of rtnfs rekey. */
#include "client-module/daemon/task.h"

#include "client-module/volume/records.h"
#include "client-module/volume/snapshot/remote.h"
#include "tools/rekey/rekey.h"
#include "tools/rekey/reseal.h"

#include <string.h>
#include <sys/param.h>

enum {
    PASSES_MAX = 4
};

struct outcome {
    struct rekey rekey;
    struct task *task;
    _Atomic uint32_t oldest_left; /* the oldest epoch that is known to be still in use */
    _Atomic bool has_left;
};

static void leave(const struct rekey *rekey, const struct leftover *leftover)
{
    static const char *const causes[] = {[LEFT_DENIED] = "denied",
                                         [LEFT_SEALED] = "sealed",
                                         [LEFT_UNLISTED] = "unlisted",
                                         [LEFT_FAILED] = "failed"};
    struct outcome *outcome = (struct outcome *)rekey;
    json_t *item = json_pack("{sssoso}", "cause", causes[leftover->cause], "path",
                             task_text(leftover->path), "owner", task_text(leftover->owner));
    const bool is_damaged = leftover->error == STORE_DAMAGED;
    uint32_t oldest = outcome->oldest_left;

    if (leftover->end) {
        json_object_set_new(item, "first", json_integer((json_int_t)leftover->first));
        json_object_set_new(item, "last", task_last_block(leftover->end));
    }
    if (leftover->cause == LEFT_FAILED)
        json_object_update_new(item, json_pack("{sssb}", "error",
                                               is_damaged ? "damaged" : strerror(-leftover->error),
                                               "damaged", is_damaged));
    task_send(outcome->task, json_pack("{so}", "item", item));
    outcome->has_left = true;
    while (leftover->epoch && leftover->epoch < oldest &&
           !atomic_compare_exchange_weak(&outcome->oldest_left, &oldest, leftover->epoch))
        continue;
}

/* -EPERM unless the mount has an admin's slot; -EBUSY if the server finds such a header. */
static int retire_below(const struct task *task, uint32_t epoch, struct fault *fault)
{
    struct fault refusal = {0};
    int result = record_retire(task->share->client, share_volume_name(task->share), task->keyring,
                               epoch, &refusal);

    if (result != -EPERM && result != -EBUSY)
        *fault = refusal;
    return result;
}

/* An object that has been replaced lies in the snapshot that has its epoch, and may in earlier
 * ones. */
static int64_t find_last_below(const struct snapshot_list *list, uint32_t epoch, uint32_t *oldest)
{
    int64_t last = 0;

    for (const struct snapshot *each = list->items; each < list->items + list->count; each++) {
        if (!each->oldest_epoch || each->oldest_epoch >= epoch || each->is_foreign)
            continue;
        last = each->number;
        *oldest = MIN(*oldest, each->oldest_epoch);
    }
    return last;
}

int task_rekey(struct task *task, json_t *request, json_t *reply, struct fault *fault)
{
    struct outcome outcome = {{&task->workers, .leave = leave}, .task = task};
    SCOPED(snapshot_list_clear) struct snapshot_list snapshots = {0};
    int64_t last_old = 0;
    int result = -EBUSY;

    (void)request;
    TRY(task_require_writable(task, fault));
    TRY(keyring_refresh(task->keyring));
    const struct volume_facts before = keyring_facts(task->keyring);

    outcome.rekey.epoch = before.epoch;
    /* A pass misses what is renamed behind it, which the server then finds. */
    for (unsigned i = 0; i < PASSES_MAX && result == -EBUSY && !outcome.has_left; i++) {
        outcome.oldest_left = before.epoch;
        task->workers.objects_seen = 0;
        TRY(rekey_volume(&outcome.rekey, task->store));
        uint32_t oldest = outcome.oldest_left;

        TRY(snapshots_fetch_usable(task->store, &snapshots));
        last_old = find_last_below(&snapshots, before.epoch, &oldest);
        result = retire_below(task, oldest, fault);
    }
    if (result != -EPERM && result != -EBUSY)
        TRY(result);
    TRY(reseal_scrub_log(task->store));
    TRY(task_name_snapshots(&snapshots, 0, last_old, reply));
    return json_object_update_new(
               reply, json_pack("{sIsIsb}", "epoch", (json_int_t)before.epoch, "min_epoch",
                                (json_int_t)keyring_facts(task->keyring).min_epoch, "needs_admin",
                                result == -EPERM))
               ? -ENOMEM
               : 0;
}

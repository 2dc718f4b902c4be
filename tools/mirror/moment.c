#include "tools/mirror/moment.h"

#include "client-module/volume/records.h"
#include "common/clock.h"
#include "common/files.h"
#include "common/log.h"
#include "common/text.h"

#include <string.h>

#define RENEWAL_NS (3600 * NS_PER_S)

static int set(const struct moment *moment, const char *key, struct span value)
{
    AUTO(nfs_call_free)
    struct nfs_call *call = record_call_new(moment->live.client, moment->live.volume_name);

    if (!call)
        return -ENOMEM;
    nfs_setxattr(call, key, value);
    return nfs_call_run(call);
}

/* Asking again only makes it last longer. */
static int order(const struct moment *moment, uint32_t seconds)
{
    struct snapshot_order wanted = {.kind = SNAPSHOT_TEMPORARY, .keep_seconds = seconds};
    uint8_t bytes[SNAPSHOT_BYTES_MAX];
    struct writer value = writer_of(bytes, sizeof bytes);

    memcpy(wanted.name, moment->snapshot.name, sizeof wanted.name);
    snapshot_order_encode(&value, &wanted);
    return set(moment, KEY_TAKE, writer_span(&value));
}

/* One that stays ends by itself. */
static void drop(const struct moment *moment, const char *name)
{
    if (*name)
        (void)!set(moment, KEY_DROP, span_of_text(name));
}

static int list(struct moment *moment, struct snapshot_list *out)
{
    for (bool more = true; more;) {
        AUTO(nfs_call_free)
        struct nfs_call *call = record_call_new(moment->live.client, moment->live.volume_name);
        char key[sizeof KEY_SNAPSHOTS + SNAPSHOT_DIGITS];
        struct span value = {0}, history = {0};
        struct history_summary summary;

        if (!call)
            return -ENOMEM;
        TRY(text_format(key, sizeof key, KEY_SNAPSHOTS "%s",
                        snapshot_spell(snapshot_list_last(out)).text));
        nfs_getxattr(call, KEY_HISTORY, &history);
        nfs_getxattr(call, key, &value);
        TRY(nfs_call_run(call));
        if (history_summary_decode(history, &summary) < 0 || snapshot_list_add(out, value) < 0)
            return -EIO;
        schedule_spell(&summary.schedule, 0, moment->schedule);
        more = !snapshot_list_has_room(value);
    }
    return 0;
}

static int open_root(struct work *work, struct moment *moment)
{
    AUTO(nfs_call_free)
    struct nfs_call *call = record_call_new(moment->live.client, moment->live.volume_name);

    if (!call)
        return -ENOMEM;
    TRY(text_format(moment->root, sizeof moment->root, SNAPSHOT_ROOT "%s",
                    snapshot_spell(moment->snapshot.number).text));
    nfs_lookup(call, moment->root);
    nfs_getfh(call, &work->root);
    return nfs_call_run(call);
}

static int take(struct work *work, struct moment *out)
{
    SCOPED(snapshot_list_clear) struct snapshot_list all = {0};
    const struct index_state *state = &work->folder->state;
    char *name = out->snapshot.name;
    char prefix[SNAPSHOT_NAME_BYTES];
    uint32_t number;

    TRY(text_format(prefix, sizeof prefix, "mirror-%s-", state->tag));
    TRY(list(out, &all));
    for (const struct snapshot *each = all.items; each < all.items + all.count; each++) {
        if (strncmp(each->name, prefix, strlen(prefix)) != 0)
            continue;
        if (each->number == state->snapshot)
            out->base = *each;
        else
            drop(out, each->name);
    }
    TRY(random_fill(&number, sizeof number));
    TRY(text_format(name, SNAPSHOT_NAME_BYTES, "%s%08x", prefix, number));
    TRY(order(out, 0));
    out->renewed_ns = clock_now_ns();
    TRY(list(out, &all));
    const struct snapshot *taken = snapshot_list_find(&all, name);

    if (!taken || taken->number <= 0)
        return -EIO;
    out->snapshot = *taken;
    return open_root(work, out);
}

int moment_take(struct work *work, struct moment *out, struct fault *fault)
{
    out->live = work->settings->remote;
    const int result = take(work, out);

    if (result == -ENODATA)
        return FAIL(fault, FAULT_OTHER,
                    "the server is too old to be mirrored; ask its administrator to upgrade it");
    if (result == -EMLINK)
        return FAIL(fault, FAULT_OTHER,
                    "you have %d temporary snapshots of this volume, which is the most; delete one "
                    "with 'rtnfs snapshot delete', or give other mirrors of it --keep none",
                    SNAPSHOTS_TEMPORARY_MAX);
    if (result == -EIO || result == -ENOSPC || result == -EDQUOT || result == -EROFS)
        return FAIL(fault, FAULT_OTHER,
                    "the server cannot take a snapshot to copy: %s; ask its administrator to see "
                    "'rtnfs server snapshot list' and its log",
                    strerror(-result));
    return work_result(result);
}

struct remote moment_remote(const struct moment *moment)
{
    return (struct remote){moment->live.client, moment->live.volume_name, moment->root};
}

void moment_renew(struct moment *moment)
{
    if (clock_now_ns() < moment->renewed_ns + RENEWAL_NS)
        return;
    moment->renewed_ns = clock_now_ns();
    (void)!order(moment, 0);
}

void moment_end(const struct work *work, struct moment *moment)
{
    const bool is_copied =
        work->folder->state.snapshot == moment->snapshot.number && moment->snapshot.number;

    if (is_copied)
        drop(moment, moment->base.name);
    if (!is_copied || !work->settings->keep_seconds)
        drop(moment, moment->snapshot.name);
    else if (order(moment, work->settings->keep_seconds) < 0)
        log_warning(
            "the server has not kept the snapshot, so the next run may have to compare every file");
}

#include "client-module/volume/snapshot/remote.h"

#include "client-module/source/server.h"
#include "client-module/volume/behind/behind.h"
#include "client-module/volume/objects.h"
#include "common/clock.h"
#include "common/log.h"
#include "common/text.h"

#define EXPLAIN_GAP_NS (10 * NS_PER_S)

struct history_summary snapshots_summary(struct store *store)
{
    WITH_LOCK(&volume_of(store)->lock);

    return volume_of(store)->history;
}

void snapshots_note_summary(struct store *store, struct span value)
{
    struct history_summary summary;
    WITH_LOCK(&volume_of(store)->lock);

    if (history_summary_decode(value, &summary) == 0)
        volume_of(store)->history = summary;
}

bool snapshots_explain_room(struct store *store, int result, struct fault *out)
{
    const struct history_summary summary = snapshots_summary(store);
    char until[128] = "until they are deleted";

    if (!summary.bytes)
        return false;
    if (summary.last_end)
        (void)snprintf(until, sizeof until, "until %s at the latest",
                       text_of_time(summary.last_end).text);
    fault_set(out, FAULT_OTHER,
              "%s, and its snapshots hold %s %s; they keep what you overwrite or delete, so see "
              "'rtnfs snapshot list', or ask the server's administrator for room",
              result == -EDQUOT ? "the volume has reached its quota" : "the volume's disk is full",
              text_of_size(summary.bytes).text, until);
    return true;
}

static bool is_time_to_explain(struct volume *volume)
{
    WITH_LOCK(&volume->lock);

    if (clock_now_ns() < volume->explains_room_ns)
        return false;
    volume->explains_room_ns = clock_now_ns() + EXPLAIN_GAP_NS;
    return true;
}

void snapshots_log_room(struct store *store, int result)
{
    struct fault fault;

    if (snapshots_explain_room(store, result, &fault) && is_time_to_explain(volume_of(store)))
        log_error("%s", fault.text);
}

static struct nfs_call *call_at(struct object *object)
{
    struct nfs_call *call = nfs_call_new(object->volume->store.client, 0);
    const struct nfs_fh fh = object_handle(object);

    if (call)
        nfs_putfh(call, &fh);
    return call;
}

static int get(struct object *object, const char *key, struct writer *value)
{
    AUTO(nfs_call_free) struct nfs_call *call = call_at(object);
    struct span answer = {0};

    if (!call)
        return -ENOMEM;
    nfs_getxattr(call, key, &answer);
    TRY(server_result(nfs_call_run(call)));
    writer_copy(value, answer.data, answer.size);
    return writer_end(value) < 0 ? -EIO : 0;
}

int snapshots_get(struct store *store, const char *key, struct writer *value)
{
    TRY(get(object_of(store->root), key, value));
    if (strcmp(key, KEY_HISTORY) == 0)
        snapshots_note_summary(store, writer_span(value));
    return 0;
}

/* Gives the error with which the server refuses to do this a second time, or zero. */
static int find_echo(struct store *store, const char *key, struct span value, int *out)
{
    SCOPED(snapshot_list_clear) struct snapshot_list list = {0};
    struct snapshot_order order;

    *out = strcmp(key, KEY_DROP) == 0 ? -ENOENT : 0;
    if (strcmp(key, KEY_TAKE) != 0 || snapshot_order_decode(value, &order) < 0 ||
        order.kind == SNAPSHOT_TEMPORARY)
        return 0;
    TRY(snapshots_fetch(store, &list));
    *out = snapshot_list_find(&list, order.name) ? 0 : -EEXIST;
    return 0;
}

int snapshots_set(struct store *store, const char *key, struct span value)
{
    AUTO(nfs_call_free) struct nfs_call *call = call_at(object_of(store->root));
    struct span summary = {0};
    int echo;

    if (!call)
        return -ENOMEM;
    TRY(find_echo(store, key, value, &echo));
    nfs_setxattr(call, key, value);
    nfs_getxattr(call, KEY_HISTORY, &summary);
    const int result = nfs_call_run(call);

    snapshots_note_summary(store, summary);
    /* Then the first copy of the call has done it. */
    return nfs_call_repeated(call) && result == echo ? 0 : result;
}

int snapshots_fetch(struct store *store, struct snapshot_list *list)
{
    uint8_t bytes[SNAPSHOT_VALUE_BYTES_MAX];
    char key[sizeof KEY_SNAPSHOTS + SNAPSHOT_DIGITS];

    snapshot_list_clear(list);
    for (bool more = true; more;) {
        struct writer value = writer_of(bytes, sizeof bytes);

        TRY(text_format(key, sizeof key, KEY_SNAPSHOTS "%s",
                        snapshot_spell(snapshot_list_last(list)).text));
        TRY(get(object_of(store->root), key, &value));
        const int result = snapshot_list_add(list, writer_span(&value));

        TRY(result == -EBADMSG ? -EIO : result);
        more = !snapshot_list_has_room(writer_span(&value));
    }
    return 0;
}

int snapshots_fetch_usable(struct store *store, struct snapshot_list *list)
{
    uint8_t bytes[SNAPSHOT_VALUE_BYTES_MAX];
    struct writer value = writer_of(bytes, sizeof bytes);

    snapshot_list_clear(list);
    TRY(snapshots_get(store, KEY_HISTORY, &value));
    return snapshots_summary(store).count ? snapshots_fetch(store, list) : 0;
}

int snapshots_ask_changes(struct object *object, int64_t since, const char *after,
                          uint8_t value[SNAPSHOT_VALUE_BYTES_MAX], struct changes *out)
{
    struct writer answer = writer_of(value, SNAPSHOT_VALUE_BYTES_MAX);
    char key[256];

    TRY(text_format(key, sizeof key, KEY_CHANGES "%s%s", snapshot_spell(since).text, after));
    TRY(behind_await_handle(object));
    TRY(get(object, key, &answer));
    return changes_decode(writer_span(&answer), out) < 0 ? -EIO : 0;
}

int snapshots_ask_birth(struct object *object, int64_t *out)
{
    uint8_t value[SNAPSHOT_VALUE_BYTES_MAX];
    struct changes changes;

    TRY(snapshots_ask_changes(object, INT64_MAX, "", value, &changes));
    *out = changes.born;
    return 0;
}

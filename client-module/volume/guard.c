/* What the server has said of a file's block ACLs. It only steers buffering, so it needs no trust.
 */
#include "client-module/volume/operations.h"

#include "client-module/volume/behind/behind.h"
#include "client-module/volume/cached/save.h"
#include "client-module/volume/cached/supply.h"
#include "client-module/volume/offline/attempt.h"
#include "client-module/volume/read/fetch.h"
#include "format/stage.h"

#include <sys/param.h>

bool guard_says_rules(struct span value)
{
    return value.size && value.data[0];
}

void guard_add_question(struct nfs_call *call, struct object *object, struct span *value)
{
    struct nfs_fh fh = object_handle(object);

    nfs_putfh(call, &fh);
    nfs_getxattr(call, KEY_GUARD, value);
}

void guard_remember(struct object *object, struct span value)
{
    size_t size = value.size ? MIN(value.size - 1, 2 * sizeof(uint64_t) * GUARD_RANGES_MAX) : 0;
    struct page *ranges = size ? page_new(size) : NULL;

    if (guard_says_rules(value) && !object->guarded)
        cached_drop(object);
    WITH_LOCK(&object->volume->lock);

    if (ranges)
        memcpy(ranges->data, value.data + 1, size);
    if (object->writable)
        page_release(object->writable);
    object->writable = ranges;
    object->guarded = guard_says_rules(value);
    object->is_guard_known = true;
}

/* In a snapshot, only the right to read all of a file tells that it has no rules. */
static bool is_leased(struct object *object)
{
    WITH_LOCK(&object->volume->lock);

    return lease_allows(object, object->volume->snapshot && !object->is_directory ? LEASE_MAY_READ
                                                                                  : LEASE_HELD);
}

/* The value lasts as long as *call, which the caller frees. */
static int ask_server(struct object *object, struct nfs_call **call, struct span *value)
{
    TRY(behind_await_handle(object));
    *call = nfs_call_new(object->volume->store.client, 0);
    if (!*call)
        return -ENOMEM;
    guard_add_question(*call, object, value);
    const int result = nfs_call_run(*call);

    return result == -ENODATA ? 0 : server_result(result);
}

int guard_ask(struct object *object, bool *guarded)
{
    AUTO(nfs_call_free) struct nfs_call *call = NULL;
    struct span value = {0};

    *guarded = offline_is_on() && cached_is_closed(object);
    if (offline_is_on() || is_leased(object))
        return 0;
    TRY(ask_server(object, &call, &value));
    *guarded = guard_says_rules(value);
    return 0;
}

int guard_refresh(struct object *object)
{
    AUTO(nfs_call_free) struct nfs_call *call = NULL;
    struct span value = {0};

    TRY(ask_server(object, &call, &value));
    guard_remember(object, value);
    return 0;
}

bool volume_was_writable(struct store *store, struct store_object *object, uint64_t offset,
                         size_t size)
{
    WITH_LOCK(&volume_of(store)->lock);
    const struct page *ranges = object_of(object)->writable;
    struct reader in = reader_of(ranges ? span_of(ranges->data, ranges->size) : span_of(NULL, 0));
    uint64_t first;
    uint64_t end;

    while (reader_u64(&in, &first) == 0 && reader_u64(&in, &end) == 0)
        if (first <= offset / BLOCK_BYTES && layout_blocks_for(offset + size) <= end)
            return true;
    return false;
}

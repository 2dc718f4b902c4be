/* Reading an object's attributes, link target and xattrs. */
#include "client-module/volume/operations.h"

#include "client-module/volume/behind/behind.h"
#include "client-module/volume/cached/save.h"
#include "client-module/volume/offline/attempt.h"
#include "client-module/volume/offline/local.h"
#include "client-module/volume/read/fetch.h"
#include "client-module/volume/snapshot/store.h"
#include "common/clock.h"
#include "format/digest.h"
#include "object/extensions.h"
#include "object/sealed.h"

/* For each sealed range that this key does not open: first 8, end 8, and its owner's name field. */
#define CLOSED_XATTR "system.rtnfs.closed"

static int load(struct view *view, enum store_age age, bool with_extensions)
{
    int64_t since_ns = volume_since(view->object->volume, age);
    int result;

    if (age == STORE_AGE_CACHED && !view_catch_up(view, since_ns))
        return -EWOULDBLOCK;
    result =
        fetch_current(view, since_ns, &(struct want){.kind = WANT_EXTENSIONS}, with_extensions);
    /* A program may still hold what this mount has removed. Its last state is the answer. */
    if (result == -ESTALE && view->version && view->version->meta.stat.st_nlink == 0 &&
        !(with_extensions && view->version->spill_bytes))
        return 0;
    return result;
}

int volume_getattr(struct store *store, struct store_object *object, enum store_age age,
                   struct store_attr *out)
{
    SCOPED(view_close) struct view view = view_of(object_of(object));

    (void)store;
    TRY(load(&view, age, false));
    object_attr(view.object, view.version, out);
    return 0;
}

/* What has rules is never leased. */
static bool is_surely_editable(struct object *object, int wanted)
{
    WITH_LOCK(&object->volume->lock);
    const struct version *latest = object->draft ?: object->version;

    return latest && lease_allows(object, LEASE_HELD) &&
           standing_edits(object->volume, latest->meta.stat.st_mode) &&
           (!(wanted & X_OK) || (latest->meta.stat.st_mode & S_IXOTH));
}

int volume_access(struct store *store, struct store_object *object, int wanted)
{
    if (offline_is_on())
        return offline_access(object_of(object), wanted);
    if (is_surely_editable(object_of(object), wanted))
        return 0;
    AUTO(nfs_call_free) struct nfs_call *call = nfs_call_new(store->client, 0);
    int granted = 0;

    if (!call)
        return -ENOMEM;
    TRY(behind_await_object(object_of(object)));
    const struct nfs_fh fh = object_handle(object_of(object));

    nfs_putfh(call, &fh);
    nfs_access(call, wanted, &granted);
    TRY(server_result(nfs_call_run(call)));
    return (granted & wanted) == wanted ? 0 : -EACCES;
}

int volume_readlink(struct store *store, struct store_object *object, char **out)
{
    SCOPED(view_close) struct view view = view_of(object_of(object));
    struct span list;
    struct span target;

    (void)store;
    TRY(load(&view, STORE_AGE_ANY, true)); /* a target never changes */
    TRY(view_extensions(&view, &list));
    if (extensions_target(list, &target) < 0)
        return -EINVAL;
    *out = strndup((const char *)target.data, target.size);
    return *out ? 0 : -ENOMEM;
}

static int get_identity(struct view *view, uint8_t **out, size_t *size)
{
    struct header header;
    const size_t capacity =
        VOLUME_ID_BYTES + OBJECT_ID_BYTES + sizeof header.blocks + sizeof header.principal;
    struct writer identity;

    TRY(behind_drain(view->object->volume));
    TRY(load(view, STORE_AGE_NOW, false));
    if (!S_ISREG(view->version->meta.stat.st_mode) || view->object->volume->snapshot)
        return -ENODATA;
    *out = malloc(capacity);
    if (!*out)
        return -ENOMEM;
    version_header(view->version, &header);
    identity = writer_of(*out, capacity);
    writer_copy(&identity, header.volume_id, VOLUME_ID_BYTES);
    writer_copy(&identity, header.object_id, OBJECT_ID_BYTES);
    writer_u64(&identity, header.blocks);
    writer_copy(&identity, header.principal, strlen(header.principal));
    *size = identity.size;
    return 0;
}

static int get_who(struct view *view, uint8_t **out, size_t *size)
{
    TRY(behind_drain(view->object->volume));
    TRY(load(view, STORE_AGE_NOW, false));
    return standing_who(view->object, view->version, out, size);
}

static int get_closed(struct view *view, uint8_t **out, size_t *size)
{
    const struct keyring *keyring = view->object->volume->keyring;
    struct sealed_key key;
    struct writer closed;
    struct span list = {0};

    TRY(load(view, STORE_AGE_RECENT, false));
    if (view->version->has_sealed_ranges) {
        TRY(load(view, STORE_AGE_RECENT, true));
        TRY(view_extensions(view, &list));
    }
    *out = malloc(list.size + 1);
    if (!*out)
        return -ENOMEM;
    closed = writer_of(*out, list.size);
    for (struct reader in = reader_of(list); sealed_next(&in, &key) > 0;) {
        if (sealed_is_mine(keyring, &key))
            continue;
        writer_u64(&closed, key.first);
        writer_u64(&closed, key.end);
        writer_name(&closed, key.owner);
    }
    *size = closed.size;
    return 0;
}

static bool is_mine(struct object *object)
{
    WITH_LOCK(&object->volume->lock);

    return object->mine;
}

static int get_state(struct view *view, uint8_t **out, size_t *size)
{
    uint8_t bytes[OBJECT_ID_BYTES + sizeof(uint64_t) + TOP_ENTRIES * ENTRY_BYTES];
    const size_t capacity =
        OBJECT_ID_BYTES + DIGEST_BYTES + sizeof(uint32_t) + sizeof(uint64_t) + 3;
    const struct shown_snapshot *snapshot = view->object->volume->snapshot;
    struct writer body = writer_of(bytes, sizeof bytes);
    uint8_t digest[DIGEST_BYTES];
    bool has_rules = false;

    TRY(load(view, snapshot ? STORE_AGE_ANY : STORE_AGE_NOW, false));
    const struct version *version = view->version;
    const int asked = S_ISREG(version->meta.stat.st_mode) ? guard_ask(view->object, &has_rules) : 0;

    TRY(store_is_denial(asked) ? 0 : asked);
    writer_copy(&body, version->object_id, OBJECT_ID_BYTES);
    writer_u64(&body, version->meta.stat.st_size);
    writer_copy(&body, version->top, (size_t)layout_top_count(version->blocks) * ENTRY_BYTES);
    TRY(digest_of(writer_span(&body), digest));
    *out = malloc(capacity);
    if (!*out)
        return -ENOMEM;
    struct writer state = writer_of(*out, capacity);

    writer_copy(&state, version->object_id, OBJECT_ID_BYTES);
    writer_copy(&state, digest, sizeof digest);
    writer_u32(&state, version->oldest_epoch);
    writer_u64(&state, snapshot ? snapshot->number : 0);
    writer_u8(&state, has_rules || asked < 0);
    writer_u8(&state, version->has_sealed_ranges);
    writer_u8(&state, is_mine(view->object));
    *size = state.size;
    return 0;
}

static int recall_leases(struct object *object, uint8_t **out, size_t *size)
{
    AUTO(nfs_call_free) struct nfs_call *call = nfs_call_new(object->volume->store.client, 0);

    if (!call)
        return -ENOMEM;
    TRY(behind_await_handle(object));
    const struct nfs_fh fh = object_handle(object);

    nfs_putfh(call, &fh);
    nfs_setxattr(call, KEY_RECALL, span_of(NULL, 0));
    TRY(server_result(nfs_call_run(call)));
    cached_drop(object);
    object->is_guard_known = false;
    *out = NULL;
    *size = 0;
    return 0;
}

static int doubt(struct volume *volume, uint8_t **out, size_t *size)
{
    *size = sizeof(uint64_t);
    *out = malloc(*size);
    if (!*out)
        return -ENOMEM;
    struct writer term = writer_of(*out, *size);

    volume->store.doubt_ns = clock_now_ns();
    writer_u64(&term, volume->actimeo_ns);
    return 0;
}

int volume_getxattr(struct store *store, struct store_object *object, enum store_age age,
                    const char *name, uint8_t **out, size_t *size)
{
    SCOPED(view_close) struct view view = view_of(object_of(object));
    struct writer copy;
    struct span found;

    (void)store;
    if (name && strcmp(name, STORE_IDENTITY_XATTR) == 0)
        return get_identity(&view, out, size);
    if (name && strcmp(name, STORE_RECALL_XATTR) == 0)
        return recall_leases(view.object, out, size);
    if (name && strcmp(name, STORE_DOUBT_XATTR) == 0)
        return doubt(view.object->volume, out, size);
    if (name && strcmp(name, STANDING_WHO_XATTR) == 0)
        return get_who(&view, out, size);
    if (name && strcmp(name, CLOSED_XATTR) == 0)
        return get_closed(&view, out, size);
    if (name && strcmp(name, STORE_STATE_XATTR) == 0)
        return get_state(&view, out, size);
    TRY(load(&view, age, true));
    TRY(view_extensions(&view, &found));
    if (name)
        TRY(extensions_xattr(found, name, &found));
    *out = malloc(found.size + 1);
    if (!*out)
        return -ENOMEM;
    copy = writer_of(*out, found.size);
    if (name)
        writer_copy(&copy, found.data, found.size);
    else
        extensions_xattr_names(found, &copy);
    *size = copy.size;
    return 0;
}

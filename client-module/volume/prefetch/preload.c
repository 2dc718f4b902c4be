#include "client-module/volume/prefetch/preload.h"

#include "client-module/volume/offline/attempt.h"
#include "client-module/volume/operations.h"
#include "common/clock.h"
#include "format/stage.h"

#include <utlist.h>

#define REMOVING_NS NS_PER_S

enum {
    REMOVALS_IN_A_ROW = 2,
    REMOVALS_AHEAD = 256,
    PROBE_OPS = 4,
    PROBES_PER_CALL = NFS_CALL_OPS_MAX / PROBE_OPS,
};

void probe_add(struct nfs_call *call, const struct nfs_fh *directory, const struct dir_name *name,
               struct probe *out)
{
    nfs_putfh(call, directory);
    nfs_lookup(call, name->stored);
    nfs_getfh(call, &out->fh);
    nfs_getxattr(call, out->lease.key, &out->header);
}

int probe_adopt(struct object *directory, const struct dir_entry *entry, struct probe *probe,
                int64_t sent_ns, struct store_found *out)
{
    AUTO(version_release) struct version *version = NULL;
    AUTO(version_release) struct version *newest = NULL;
    struct object *child;

    TRY(lease_request_read(&probe->lease, &probe->header));
    const int result = version_accept(directory->volume->keyring, probe->header,
                                      (struct expected){entry->id, .type = entry->type}, &version);

    TRY(result == VERDICT_MISPLACED ? -ESTALE : result);
    TRY(object_adopt(directory->volume, version, &probe->fh, sent_ns, &child));
    lease_accept(child, &probe->lease);
    object_found_at(child, directory, entry);
    newest = object_version(child, INT64_MIN);
    object_attr(child, newest ? newest : version, &out->attr);
    out->object = &child->base;
    return 0;
}

int probe_cache(struct object *directory, const struct dir_entry *entry, int64_t since_ns,
                struct store_found *out)
{
    AUTO(object_release) struct object *child = object_find(directory->volume, entry->id);
    AUTO(version_release) struct version *version = child ? object_version(child, since_ns) : NULL;

    if (!version)
        return VERDICT_NOT_AT_HAND;
    object_found_at(child, directory, entry);
    object_attr(child, version, &out->attr);
    out->object = &TAKE(child)->base;
    return 0;
}

struct preload_call {
    struct nfs_call *call;
    int64_t sent_ns;
    size_t count;
    const struct dir_entry *entries[PROBES_PER_CALL];
    struct probe all[PROBES_PER_CALL];
    struct preload_call *prev, *next;
};

static bool is_confirmed(struct volume *volume, const struct dir_entry *entry, int64_t since_ns,
                         enum lease_wish wish)
{
    AUTO(object_release) struct object *child = object_find(volume, entry->id);
    AUTO(version_release) struct version *version = child ? object_version(child, since_ns) : NULL;
    WITH_LOCK(&volume->lock);

    if (child && child->draft) /* the server has nothing to add */
        return true;
    return version && (wish != WISH_WRITE_AHEAD || lease_is_held(child, LEASE_WRITE) ||
                       clock_now_ns() < child->unleasable_until_ns);
}

enum lease_wish preload_wish(struct volume *volume)
{
    WITH_LOCK(&volume->lock);

    return volume->leases.burst && clock_now_ns() - volume->burst.removed_ns < REMOVING_NS
               ? WISH_WRITE_AHEAD
               : WISH_READ_AHEAD;
}

static struct preload_call *add_call(struct preload *preload)
{
    struct preload_call *probes = calloc(1, sizeof *probes);

    if (probes)
        probes->call = nfs_call_new(preload->directory->volume->store.client, 0);
    if (!probes || !probes->call) {
        free(probes);
        return NULL;
    }
    DL_APPEND(preload->calls, probes);
    return probes;
}

static void send_call(struct preload_call *probes)
{
    probes->sent_ns = clock_now_ns();
    nfs_call_send(probes->call);
}

void preload_start(struct preload *preload, const struct view *view,
                   const struct dir_entry *entries, size_t count, int64_t since_ns)
{
    AUTO(name_hasher_free) struct name_hasher *hasher = NULL;
    struct nfs_fh fh = object_handle(view->object);
    struct preload_call *probes = NULL;

    const struct lease_request lease = lease_request_of(view->object->volume, NULL, preload->wish);

    preload->directory = view->object;
    if (view->object->volume->lacks_drafts)
        return;
    for (const struct dir_entry *entry = entries; fh.size && entry < entries + count; entry++) {
        struct dir_name name;

        if (is_confirmed(view->object->volume, entry, since_ns, preload->wish))
            continue;
        if ((!hasher && directory_hasher(view, &hasher) < 0) ||
            dir_name_hash(hasher, entry->name, &name) < 0)
            break;
        probes = probes ? probes : add_call(preload);
        if (!probes)
            break;
        probes->entries[probes->count] = entry;
        probes->all[probes->count].lease = lease;
        probe_add(probes->call, &fh, &name, &probes->all[probes->count++]);
        if (probes->count == PROBES_PER_CALL)
            send_call(TAKE(probes));
    }
    if (probes)
        send_call(probes);
}

void preload_finish(struct preload *preload)
{
    for (struct preload_call *probes = TAKE(preload->calls), *next; probes; probes = next) {
        size_t answered = probes->count;

        if (nfs_call_wait(probes->call) < 0)
            answered = nfs_call_succeeded(probes->call) / PROBE_OPS;
        for (size_t i = 0; i < answered; i++) {
            struct store_found found;

            if (probe_adopt(preload->directory, probes->entries[i], &probes->all[i],
                            probes->sent_ns, &found) == 0)
                object_release(object_of(found.object));
        }
        next = probes->next;
        nfs_call_free(probes->call);
        free(probes);
    }
}

/* One removal among other changes is no sign of more. */
static bool note_removal(struct volume *volume)
{
    const int64_t now_ns = clock_now_ns();
    WITH_LOCK(&volume->lock);
    struct burst *burst = &volume->burst;

    if (++burst->removals >= REMOVALS_IN_A_ROW)
        burst->removed_ns = now_ns;
    return burst->removed_ns == now_ns && (volume->replay || volume->leases.burst);
}

void preload_for_removal(struct object *directory, const char *name)
{
    struct volume *volume = directory->volume;

    if (offline_is_on() || !note_removal(volume))
        return;
    SCOPED(view_close) struct view view = view_of(directory);
    struct preload preload = {.wish = volume->replay ? WISH_READ_AHEAD : WISH_WRITE_AHEAD};
    struct dir_entry entry;
    struct dir_name own;

    if (!view.version || dir_name_make(&view, name, &own) < 0 ||
        directory_find(&view, own.position, name, &entry) < 0 ||
        is_confirmed(volume, &entry, INT64_MIN, preload.wish))
        return;
    AUTO_FREE struct dir_entry *entries = malloc(REMOVALS_AHEAD * sizeof *entries);
    const uint64_t from = view.version->meta.stat.st_size <= REMOVALS_AHEAD ? 0 : own.position;

    preload_start(&preload, &view, entries,
                  entries ? directory_gather(&view, from, entries, REMOVALS_AHEAD) : 0, INT64_MIN);
    preload_finish(&preload);
}

void volume_preload(struct store *store, struct store_object *directory,
                    const struct store_entry *entries, size_t count)
{
    struct volume *volume = volume_of(store);
    SCOPED(view_close) struct view view = view_of(object_of(directory));
    AUTO_FREE struct dir_entry *wanted = calloc(count + 1, sizeof *wanted);
    struct preload preload = {.wish = preload_wish(volume)};
    size_t found = 0;

    if (!wanted || !volume->actimeo_ns ||
        fetch_current(&view, volume_since(volume, STORE_AGE_RECENT), NULL, 0) < 0)
        return;
    for (const struct store_entry *entry = entries; entry < entries + count; entry++)
        found += directory_find(&view, position_of_cookie(entry->cookie), entry->name,
                                &wanted[found]) == 0;
    /* What is about to expire would do so before the caller gets to it. */
    preload_start(&preload, &view, wanted, found,
                  volume_since(volume, STORE_AGE_RECENT) + volume->actimeo_ns / 8);
    preload_finish(&preload);
}

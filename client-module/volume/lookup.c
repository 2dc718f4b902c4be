/* Finding children. The directory's entries say which object a name must lead to. */
#include "client-module/volume/operations.h"

#include "client-module/volume/directory.h"
#include "common/clock.h"
#include "format/stage.h"

#include <limits.h>

enum {
    PROBE_OPS = 4,
    PROBES_PER_CALL = NFS_CALL_OPS_MAX / PROBE_OPS,
};

/* What the server has under one stored name. */
struct probe {
    struct nfs_fh fh;
    struct span header;
};

static void add_probe(struct nfs_call *call, const struct nfs_fh *directory,
                      const struct dir_name *name, struct probe *out)
{
    nfs_putfh(call, directory);
    nfs_lookup(call, name->stored);
    nfs_getfh(call, &out->fh);
    nfs_getxattr(call, KEY_HEADER, &out->header);
}

/* -ESTALE if the probe found some other object, and -EBADMSG if it found a forgery. */
static int adopt_probe(struct object *directory, const struct dir_entry *entry,
                       const struct probe *probe, int64_t sent_ns, struct store_found *out)
{
    AUTO(version_release) struct version *version = NULL;
    AUTO(version_release) struct version *newest = NULL;
    struct object *child;

    TRY(version_open(directory->volume->keyring, probe->header, &version));
    if (memcmp(version->object_id, entry->id, OBJECT_ID_BYTES) != 0 ||
        (version->meta.stat.st_mode & S_IFMT) != entry->type)
        return -ESTALE;
    TRY(object_adopt(directory->volume, version, &probe->fh, sent_ns, &child));
    object_set_name(child, directory, entry->name);
    newest = object_version(child, INT64_MIN);
    object_attr(child, newest ? newest : version, &out->attr);
    out->object = &child->base;
    return 0;
}

/* -EAGAIN unless the child's header is cached, and was confirmed late enough. */
static int known_child(struct object *directory, const struct dir_entry *entry, int64_t since_ns,
                       struct store_found *out)
{
    AUTO(object_release) struct object *child = object_find(directory->volume, entry->id);
    AUTO(version_release) struct version *version = child ? object_version(child, since_ns) : NULL;

    if (!version)
        return -EAGAIN;
    object_set_name(child, directory, entry->name);
    object_attr(child, version, &out->attr);
    out->object = &TAKE(child)->base;
    return 0;
}

struct search {
    struct view view;
    struct dir_name name;
    bool whole;
    uint64_t mismatch_generation; /* of the directory, when the probe last disagreed with it */
};

static void search_close(struct search *search)
{
    view_close(&search->view);
}

/* The probe runs after the directory is read, so one disagreement may be a race. Two are not. */
static int judge_mismatch(struct search *search, int result)
{
    struct object *directory = search->view.object;

    if (search->mismatch_generation != search->view.version->generation) {
        search->mismatch_generation = search->view.version->generation;
        return -EAGAIN;
    }
    return object_alarm(directory, search->name.text,
                        result == -ENOENT    ? "it is missing from the server"
                        : result == -ENODATA ? "its header is missing from the server"
                                             : "the server has another object in its place");
}

/* One round trip reads the directory and probes for the child. */
static int ask_server(struct search *search, struct store_found *out)
{
    struct view *view = &search->view;
    uint64_t generation = view->version->generation;
    SCOPED(fetch_close) struct fetch fetch;
    struct dir_entry entry;
    struct probe probe;
    int result;

    fetch_init(&fetch, view, search->whole);
    directory_want(&fetch, search->name.position);
    TRY(fetch_build(&fetch));
    add_probe(fetch.call, &fetch.fh, &search->name, &probe);
    TRY(fetch_run(&fetch));
    TRY(fetch_absorb(&fetch));
    search->whole = view->version->generation != generation;
    TRY(directory_find(view, search->name.position, search->name.text, &entry));
    result = fetch.call_result;
    if (result == 0)
        result = adopt_probe(view->object, &entry, &probe, fetch.asked.sent_ns, out);
    if (result == -ENOENT || result == -ENODATA || result == -ESTALE)
        return judge_mismatch(search, result);
    return fetch_result(object_refuse(view->object, entry.name, result, "header"));
}

static int search_child(struct search *search, int64_t since_ns, bool may_ask,
                        struct store_found *out)
{
    struct view *view = &search->view;
    struct dir_entry entry;
    int result = -EAGAIN;

    search->whole = !view_catch_up(view, since_ns);
    if (!search->whole)
        result = directory_find(view, search->name.position, search->name.text, &entry);
    if (result == 0)
        result = known_child(view->object, &entry, since_ns, out);
    for (unsigned rounds = 0; result == -EAGAIN && may_ask;) {
        TRY(fetch_round(view->object, &rounds));
        result = ask_server(search, out);
    }
    return result;
}

static int lookup(struct object *directory, const char *name, int64_t since_ns, bool may_ask,
                  struct store_found *out)
{
    SCOPED(search_close) struct search search = {.view = view_of(directory)};
    struct store_attr attr;
    int result;

    *out = (struct store_found){0};
    if (!search.view.version && !may_ask)
        return -EWOULDBLOCK;
    TRY(dir_name_make(&search.view, name, &search.name));
    result = search_child(&search, since_ns, may_ask, out);
    object_attr(directory, search.view.version, &attr);
    out->name_expires_ns = attr.expires_ns;
    return result;
}

int lookup_since(struct object *directory, const char *name, int64_t since_ns,
                 struct store_found *out)
{
    return lookup(directory, name, since_ns, true, out);
}

int volume_lookup(struct store *store, struct store_object *directory, const char *name,
                  enum store_age age, struct store_found *out)
{
    struct volume *volume = volume_of(store);
    int64_t start_ns = clock_now_ns();
    int result =
        lookup(object_of(directory), name, volume_since(volume, age), age != STORE_AGE_CACHED, out);

    /* Where asking costs next to nothing, another client's new file need not wait for actimeo. */
    if (result == -ENOENT && age == STORE_AGE_RECENT && volume_is_near(volume))
        result = lookup_since(object_of(directory), name, start_ns, out);
    return result;
}

struct preload_call {
    struct nfs_call *call;
    int64_t sent_ns;
    size_t count;
    struct dir_entry entries[PROBES_PER_CALL];
    struct probe probes[PROBES_PER_CALL];
};

/* Takes entries from *next until the call is full, and sends it. */
static int send_probes(struct view *view, struct name_hasher *hasher, struct preload_call *batch,
                       const struct store_entry **next, const struct store_entry *end)
{
    struct volume *volume = view->object->volume;
    struct nfs_fh fh = object_handle(view->object);
    /* What is about to expire would do so before the caller gets to it. */
    int64_t since_ns = volume_since(volume, STORE_AGE_RECENT) + volume->actimeo_ns / 8;

    batch->call = nfs_call_new(volume->store.client, 0);
    if (!batch->call)
        return -ENOMEM;
    for (; *next < end && batch->count < PROBES_PER_CALL; ++*next) {
        struct dir_entry *entry = &batch->entries[batch->count];
        struct store_found found;
        struct dir_name name;

        if (directory_find(view, position_of_cookie((*next)->cookie), (*next)->name, entry) < 0)
            continue;
        if (known_child(view->object, entry, since_ns, &found) == 0) {
            object_release(object_of(found.object));
            continue;
        }
        TRY(dir_name_hash(hasher, entry->name, &name));
        add_probe(batch->call, &fh, &name, &batch->probes[batch->count++]);
    }
    batch->sent_ns = clock_now_ns();
    if (batch->count)
        nfs_call_send(batch->call);
    return 0;
}

/* Failures are left for a real lookup to meet and explain. */
static void adopt_probes(struct object *directory, struct preload_call *batch)
{
    size_t answered = batch->count;

    if (nfs_call_wait(batch->call) < 0)
        answered = nfs_call_succeeded(batch->call) / PROBE_OPS;
    for (size_t i = 0; i < answered; i++) {
        struct store_found found;

        if (adopt_probe(directory, &batch->entries[i], &batch->probes[i], batch->sent_ns, &found) ==
            0)
            object_release(object_of(found.object));
    }
}

void volume_preload(struct store *store, struct store_object *directory,
                    const struct store_entry *entries, size_t count)
{
    struct volume *volume = volume_of(store);
    SCOPED(view_close) struct view view = view_of(object_of(directory));
    AUTO(name_hasher_free) struct name_hasher *hasher = NULL;
    AUTO_FREE struct preload_call *batches = calloc(count / PROBES_PER_CALL + 1, sizeof *batches);
    const struct store_entry *next = entries;
    size_t sent = 0;

    if (!batches || !volume->actimeo_ns ||
        fetch_current(&view, volume_since(volume, STORE_AGE_RECENT), NULL, 0) < 0 ||
        directory_hasher(&view, &hasher) < 0)
        return;
    while (next < entries + count) {
        if (send_probes(&view, hasher, &batches[sent], &next, entries + count) < 0 ||
            !batches[sent].count) {
            if (batches[sent].call)
                nfs_call_free(batches[sent].call);
            break;
        }
        sent++;
    }
    for (size_t i = 0; i < sent; i++) {
        adopt_probes(view.object, &batches[i]);
        nfs_call_free(batches[i].call);
    }
}

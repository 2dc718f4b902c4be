/* Finding children. The directory's entries say which object a name must lead to. */
#include "client-module/volume/operations.h"

#include "client-module/volume/cached/supply.h"
#include "client-module/volume/offline/attempt.h"
#include "client-module/volume/offline/local.h"
#include "client-module/volume/prefetch/prefetch.h"
#include "client-module/volume/prefetch/preload.h"
#include "common/clock.h"

#include <unistd.h>

enum reach {
    REACH_CACHE,
    REACH_SERVER,
    REACH_NEIGHBOURS, /* for a program, which may well go on to them */
};

struct search {
    struct view view;
    struct dir_name name;
    enum reach reach;
    bool whole;
    struct damage damage;
    uint64_t mismatch_generation; /* of the directory, when the probe last disagreed with it */
};

static void search_close(struct search *search)
{
    view_close(&search->view);
}

/*
 * The probe runs after the directory is read, so one disagreement may be a race. Two are not. A
 * server that finds the name, and then calls its handle stale, has only failed.
 */
static int judge_mismatch(struct search *search, const struct fetch *fetch,
                          const struct dir_entry *entry, int result)
{
    struct object *directory = search->view.object;

    if (search->mismatch_generation != search->view.version->generation) {
        search->mismatch_generation = search->view.version->generation;
        return VERDICT_OVERTAKEN;
    }
    if (fetch->server.call_result == -ESTALE ||
        (result == -ENOENT && nfs_call_succeeded(fetch->server.call) != fetch->server.own_ops + 1))
        return -EIO;
    return object_alarm(directory, entry,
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
    probe.lease = lease_request_of(view->object->volume, NULL, WISH_READ);
    probe_add(fetch.server.call, &fetch.server.fh, &search->name, &probe);
    TRY(fetch_run(&fetch));
    TRY(fetch_absorb(&fetch));
    search->whole = view->version->generation != generation;
    TRY(dir_name_confirm(view, &search->name));
    TRY(directory_find(view, search->name.position, search->name.text, &entry));
    result = fetch.server.call_result;
    if (result == 0)
        result = probe_adopt(view->object, &entry, &probe, fetch.asked.sent_ns, out);
    if (result == -ENOENT || result == -ENODATA || result == -ESTALE)
        result = judge_mismatch(search, &fetch, &entry, result);
    else if (verdict_is_refusal(result))
        result = object_refuse(view->object, &entry, result, "header");
    else
        return server_result(object_refuse(view->object, &entry, result, "header"));
    search->damage = (struct damage){
        .type = result == STORE_DAMAGED ? entry.type : 0,
        .is_missing = fetch.server.call_result == -ENOENT,
    };
    memcpy(search->damage.id, entry.id, OBJECT_ID_BYTES);
    return result;
}

/* Reading a directory that has a draft would wait for its batch, so this asks for the child alone.
 */
static int find_known(struct search *search, const struct dir_entry *entry, int64_t since_ns,
                      struct store_found *out)
{
    struct object *directory = search->view.object;
    struct preload preload = {.wish = WISH_READ};
    const int result = probe_cache(directory, entry, since_ns, out);

    if (result == 0 || search->reach == REACH_CACHE || !object_has_draft(directory))
        return result;
    preload_start(&preload, &search->view, entry, 1, since_ns);
    preload_finish(&preload);
    return probe_cache(directory, entry, since_ns, out);
}

/* A child's lease outlasts the right to search its directory, so then the server must be asked. */
static bool may_search(const struct view *directory)
{
    WITH_LOCK(&directory->object->volume->lock);

    return directory->object->mine || (directory->version->meta.stat.st_mode & S_IXOTH);
}

static int search_offline(struct search *search, struct store_found *out)
{
    struct view *view = &search->view;
    struct dir_entry entry;

    TRY(offline_access(view->object, X_OK));
    TRY(directory_fetch(view, INT64_MIN, &search->name));
    TRY(dir_name_confirm(view, &search->name));
    TRY(directory_find(view, search->name.position, search->name.text, &entry));
    const bool is_passage = pins_reach(view->object, entry.name) == PIN_ON_THE_WAY;
    AUTO(object_release)
    struct object *child =
        (is_passage ? cached_find_passage : cached_find)(view->object->volume, entry.id);

    return child && probe_cache(view->object, &entry, INT64_MIN, out) == 0 ? 0 : OFFLINE_MISS;
}

static int search_child(struct search *search, int64_t since_ns, struct store_found *out)
{
    struct view *view = &search->view;
    struct dir_entry entry;
    int result = VERDICT_NOT_AT_HAND;

    search->whole = !view_catch_up(view, since_ns);
    if (!search->whole && may_search(view) && dir_name_confirm(view, &search->name) == 0)
        result = directory_find(view, search->name.position, search->name.text, &entry);
    if (result == 0)
        result = find_known(search, &entry, since_ns, out);
    if (result != -ENOENT && search->reach == REACH_NEIGHBOURS)
        prefetch_touched(view->object, search->name.position);
    for (unsigned rounds = 0; verdict_is_open(result) && search->reach != REACH_CACHE;) {
        TRY(fetch_round(view->object, &rounds));
        result = ask_server(search, out);
    }
    return verdict_is_open(result) ? -EWOULDBLOCK : result;
}

static int lookup(struct object *directory, const char *name, int64_t since_ns, enum reach reach,
                  struct store_found *out, struct damage *damage)
{
    SCOPED(search_close) struct search search = {.view = view_of(directory), .reach = reach};
    struct store_attr attr;
    int result;

    *out = (struct store_found){0};
    *damage = (struct damage){0};
    if (!search.view.version && reach == REACH_CACHE && !offline_is_on())
        return -EWOULDBLOCK;
    TRY(directory_name(&search.view, name, &search.name));
    result = offline_is_on() ? search_offline(&search, out) : search_child(&search, since_ns, out);
    if (result == 0)
        object_confirm_name(object_of(out->object), directory, &search.name);
    object_attr(directory, search.view.version, &attr);
    out->name_expires_ns = attr.expires_ns;
    if (result == STORE_DAMAGED)
        *damage = search.damage;
    return result;
}

int lookup_or_damage(struct object *directory, const char *name, int64_t since_ns,
                     struct store_found *out, struct damage *damage)
{
    return lookup(directory, name, since_ns, REACH_SERVER, out, damage);
}

int lookup_since(struct object *directory, const char *name, int64_t since_ns,
                 struct store_found *out)
{
    return lookup_or_damage(directory, name, since_ns, out, &(struct damage){0});
}

static enum reach reach_of(enum store_age age)
{
    if (age == STORE_AGE_CACHED)
        return REACH_CACHE;
    return age == STORE_AGE_NOW ? REACH_SERVER : REACH_NEIGHBOURS;
}

int volume_lookup(struct store *store, struct store_object *directory, const char *name,
                  enum store_age age, struct store_found *out)
{
    struct volume *volume = volume_of(store);
    int64_t start_ns = clock_now_ns();
    struct damage damage;
    int result =
        lookup(object_of(directory), name, volume_since(volume, age), reach_of(age), out, &damage);

    /* Where asking costs next to nothing, another client's new file need not wait for actimeo. */
    if (result == -ENOENT && age == STORE_AGE_RECENT && volume_is_near(volume))
        result = lookup_or_damage(object_of(directory), name, start_ns, out, &damage);
    out->damaged_type = damage.type;
    return result;
}

/* One thread goes through the tree, and hands each object that needs work to others. */
#include "tools/rekey/rekey.h"

#include "client-module/volume/read/fetch.h"
#include "tools/rekey/renew.h"

#include <limits.h>
#include <stdio.h>
#include <sys/param.h>

enum {
    OBJECT_THREADS = 8,
    PRELOAD_ENTRIES = 128,
    DEPTH_MAX = 100000, /* only a forged tree is deeper, and it may have no end */
};

/* A directory that is being gone through. */
struct level {
    struct level *parent;
    unsigned depth;
    struct object *directory; /* held */
    struct store_listing listing;
    size_t next;
    bool denied;
    char path[];
};

struct tour {
    const struct rekey *rekey;
    struct store *store;
    struct pool *pool;
    struct shift shift;
    struct level *level;
};

struct visit {
    struct job job;
    struct tour *tour;
    struct object *object; /* held */
    char path[];
};

static bool stops_everything(int result)
{
    static const int errors[] = {EINTR,  ENOKEY, EKEYREVOKED, ETIMEDOUT,
                                 ENOMEM, ENOSPC, EDQUOT,      EROFS};

    for (size_t i = 0; i < COUNT_OF(errors); i++)
        if (result == -errors[i])
            return true;
    return false;
}

/* Reports a failure that concerns only this path, and passes on the others. object may be NULL. */
static int settle(const struct tour *tour, struct object *object, const char *path, int result,
                  enum leftover_cause if_denied)
{
    AUTO(version_release) struct version *version = NULL;
    struct leftover leftover = {LEFT_FAILED, result, .path = *path ? path : "/", .owner = ""};
    struct header header;

    if (result >= 0 || result == -ENOENT || result == -ESTALE)
        return 0;
    if (stops_everything(result))
        return result;
    if (result == -EACCES || result == -EPERM || result == VERDICT_SEALED)
        leftover.cause = if_denied;
    version = object ? object_version(object, INT64_MIN) : NULL;
    if (version) {
        version_header(version, &header);
        leftover.owner = header.principal;
        leftover.epoch = leftover.cause == LEFT_UNLISTED ? 0 : version->oldest_epoch;
    }
    tour->rekey->leave(tour->rekey, &leftover);
    return 0;
}

static void run_visit(struct job *job)
{
    AUTO_FREE struct visit *visit = (struct visit *)job;
    struct tour *tour = visit->tour;
    int result = renew_object(tour->rekey, visit->object, visit->path);

    tour->rekey->crew->objects_converted += result > 0;
    result = settle(tour, visit->object, visit->path, result, LEFT_DENIED);
    object_release(visit->object);
    shift_leave(&tour->shift, result);
}

static int renew_if_needed(struct tour *tour, struct object *object, const char *path)
{
    SCOPED(view_close) struct view view = view_of(object);
    const size_t size = strlen(path) + 1;
    int result = fetch_current(&view, INT64_MIN, NULL, 0);

    tour->rekey->crew->objects_seen++;
    if (result < 0 ||
        (view.version->oldest_epoch >= tour->rekey->epoch && !view.version->has_sealed_ranges))
        return settle(tour, object, path, result, LEFT_DENIED);
    AUTO_FREE struct visit *visit = malloc(sizeof *visit + size);

    if (!visit)
        return -ENOMEM;
    *visit = (struct visit){{.run = run_visit}, tour, object};
    memcpy(visit->path, path, size);
    TRY(shift_enter(&tour->shift, OBJECT_THREADS));
    object_hold(object);
    pool_submit(tour->pool, &TAKE(visit)->job);
    return 0;
}

static int descend(struct tour *tour, struct object *directory, const char *path)
{
    const unsigned depth = tour->level ? tour->level->depth + 1 : 0;
    const size_t size = strlen(path) + 1;

    if (depth > DEPTH_MAX)
        return -ELOOP;
    struct level *level = malloc(sizeof *level + size);

    if (!level)
        return -ENOMEM;
    *level = (struct level){tour->level, depth, .directory = directory};
    memcpy(level->path, path, size);
    object_hold(directory);
    tour->level = level;
    return 0;
}

static void ascend(struct tour *tour)
{
    AUTO_FREE struct level *level = tour->level;

    tour->level = level->parent;
    store_listing_clear(&level->listing);
    object_release(level->directory);
}

static int take_in(struct tour *tour, struct object *object, const char *path)
{
    TRY(renew_if_needed(tour, object, *path ? path : "/"));
    return object->is_directory ? descend(tour, object, path) : 0;
}

static int visit_entry(struct tour *tour, struct level *level, const char *name)
{
    const size_t size = strlen(level->path);
    const size_t cut = size - MIN(size, PATH_MAX);
    char path[PATH_MAX + NAME_MAX + sizeof ".../"];
    struct store_found found;
    int result = tour->store->ops->lookup(tour->store, &level->directory->base, name,
                                          STORE_AGE_RECENT, &found);

    (void)snprintf(path, sizeof path, "%s%s/%s", cut ? "..." : "", level->path + cut, name);
    if (result == -EACCES) {
        level->denied = true;
        return settle(tour, level->directory, level->path, result, LEFT_UNLISTED);
    }
    if (result < 0)
        return settle(tour, NULL, path, result, LEFT_DENIED);
    AUTO(object_release) struct object *child = object_of(found.object);

    return take_in(tour, child, path);
}

static int list_more(struct tour *tour, struct level *level)
{
    struct store_listing *listing = &level->listing;
    const uint64_t cookie = listing->count ? listing->entries[listing->count - 1].cookie : 0;
    int result;

    store_listing_clear(listing);
    *listing = (struct store_listing){0};
    level->next = 0;
    result = tour->store->ops->list(tour->store, &level->directory->base, cookie, listing);
    level->denied = result < 0;
    return settle(tour, level->directory, level->path, result, LEFT_UNLISTED);
}

static int step(struct tour *tour)
{
    struct level *level = tour->level;
    const struct store_listing *listing = &level->listing;
    const size_t waiting = listing->count - level->next;

    if (level->denied || (!waiting && listing->at_end)) {
        ascend(tour);
        return 0;
    }
    if (!waiting)
        return list_more(tour, level);
    if (level->next % PRELOAD_ENTRIES == 0)
        tour->store->ops->preload(tour->store, &level->directory->base,
                                  listing->entries + level->next, MIN(waiting, PRELOAD_ENTRIES));
    return visit_entry(tour, level, listing->entries[level->next++].name);
}

int rekey_volume(const struct rekey *rekey, struct store *store)
{
    struct tour tour = {rekey, store, .shift = SHIFT_START};
    int result;

    TRY(pool_new(OBJECT_THREADS, &tour.pool));
    result = take_in(&tour, object_of(store->root), "");
    while (result == 0 && tour.level)
        result = rekey->crew->proceed(rekey->crew) ? step(&tour) : -EINTR;
    while (tour.level)
        ascend(&tour);
    result = shift_end(&tour.shift, result);
    pool_free(tour.pool);
    return result;
}

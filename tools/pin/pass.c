#include "tools/pin/pass.h"

#include "client-module/cache/disk.h"
#include "client-module/volume/cached/fill.h"
#include "client-module/volume/offline/attempt.h"
#include "client-module/volume/operations.h"
#include "client-module/volume/read/fetch.h"
#include "client-module/volume/volume.h"
#include "common/clock.h"
#include "common/files.h"
#include "tools/walker/store_node.h"

#include <search.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#define RECENT_NS (600 * NS_PER_S) /* what changes meanwhile is for the next pass */

enum {
    TRIES_MAX = 8
};

struct walk {
    struct pin_pass *pass;
    struct volume *volume;
    _Atomic int failure; /* that does not end it */
    _Atomic bool is_partial;
    pthread_mutex_t lock; /* guards the next */
    void *ids;            /* of all that it has met, for tsearch */
};

/* A directory, a file, or with no name one part of a large file. */
struct node {
    struct store_node base;
    enum pin_reach reach;
    size_t next_pin; /* of a directory on the way */
    /* Of a large file. */
    struct version *version;
    uint64_t next_block;
    _Atomic uint64_t parts_left;
    _Atomic bool was_denied;
    uint64_t first_block; /* of a part */
};

static struct object *object_in(const struct node *node)
{
    return object_of(node->base.object);
}

static uint64_t bytes_of(const struct version *version)
{
    const uint64_t blocks = MIN(version->live_blocks, version->blocks);

    return (1 + layout_end(blocks).at + layout_blocks_for(version->spill_bytes)) * BLOCK_BYTES;
}

static int compare_ids(const void *left, const void *right)
{
    return memcmp(left, right, OBJECT_ID_BYTES);
}

/* Returns 1 the first time. */
static int meet(struct walk *walk, const uint8_t *id)
{
    AUTO_FREE uint8_t *copy = malloc(OBJECT_ID_BYTES);
    WITH_LOCK(&walk->lock);
    uint8_t **found =
        copy ? tsearch(memcpy(copy, id, OBJECT_ID_BYTES), &walk->ids, compare_ids) : NULL;

    if (!found || *found != copy)
        return found ? 0 : -ENOMEM;
    copy = NULL;
    return 1;
}

static bool was_met(const uint8_t *id, void *context)
{
    return tfind(id, &((struct walk *)context)->ids, compare_ids);
}

/* Keeps going past what concerns one path alone. */
static int tolerate(struct walk *walk, int result)
{
    if (result == STORE_DAMAGED || result == -EIO)
        walk->pass->damaged++;
    else if (result == -EACCES)
        walk->pass->closed++;
    else if (verdict_is_open(result) || result == -ESTALE)
        walk->pass->has_missed = true;
    else if (result == -ENOSPC || result == -EDQUOT)
        walk->failure = -ENOSPC;
    else
        return result == -ENOENT ? 0 : MIN(result, 0);
    return 0;
}

/* The first name after the path in the pin, or nothing if the pin does not lie below the path. */
static void name_towards(const char *path, const char *pin, char out[NAME_MAX + 1])
{
    const size_t length = path[1] ? strlen(path) : 0;
    const char *rest =
        strncmp(pin, path, length) == 0 && pin[length] == '/' ? pin + length + 1 : "";

    (void)snprintf(out, NAME_MAX + 1, "%.*s", (int)strcspn(rest, "/"), rest);
}

static int make_child(struct node *parent, const char *name, struct walker_node **out)
{
    *out = walker_child(&parent->base.base, name);
    if (!*out)
        return -ENOMEM;
    ((struct node *)*out)->base.store = parent->base.store;
    return 0;
}

static bool was_given(const struct pin_paths *paths, const char *path, const char *pin,
                      const char *name)
{
    char other[NAME_MAX + 1] = "";

    for (const char *earlier = paths->bytes; earlier < pin && strcmp(other, name) != 0;
         earlier += strlen(earlier) + 1)
        name_towards(path, earlier, other);
    return strcmp(other, name) == 0;
}

static int next_on_the_way(const struct pin_paths *paths, struct node *node,
                           struct walker_node **child)
{
    AUTO_FREE char *path = walker_path(&node->base.base);
    char name[NAME_MAX + 1] = "";

    while (path && !*name && node->next_pin < paths->size) {
        const char *pin = paths->bytes + node->next_pin;

        name_towards(path, pin, name);
        node->next_pin += strlen(pin) + 1;
        if (was_given(paths, path, pin, name))
            *name = '\0';
    }
    return !path ? -ENOMEM : *name ? make_child(node, name, child) : 0;
}

/* Passes over holes. */
static int next_part(struct walk *walk, struct node *file, struct walker_node **child)
{
    uint64_t data = file->next_block * BLOCK_BYTES;

    if (file->next_block >= file->version->blocks || file->was_denied)
        return 0;
    const int result = file->next_block ? volume_seek(&walk->volume->store, file->base.object,
                                                      SEEK_DATA, data, &data)
                                        : 0;

    if (result < 0 || data / BLOCK_BYTES >= file->version->blocks) {
        file->was_denied |= result == -EACCES;
        file->parts_left += result < 0 && result != -ENXIO && result != -EACCES;
        return result == -ENXIO || result == -EACCES ? 0 : result;
    }
    TRY(make_child(file, "", child));
    ((struct node *)*child)->first_block = data / BLOCK_BYTES / FILL_PART_BLOCKS * FILL_PART_BLOCKS;
    file->next_block = ((struct node *)*child)->first_block + FILL_PART_BLOCKS;
    file->parts_left++;
    return 0;
}

static int next_cached(struct walk *walk, struct node *directory, struct walker_node **child)
{
    SCOPED(attempt_leave) struct attempt attempt = {.volume = walk->volume};

    attempt_enter_offline(&attempt);
    const int result = store_node_next(&directory->base, SIZE_MAX, child);

    return result == OFFLINE_MISS ? VERDICT_NOT_AT_HAND : result;
}

static int next_entry(struct walk *walk, struct node *directory, struct walker_node **child)
{
    const int result =
        walk->pass->kind == PASS_FOLLOW ? next_cached(walk, directory, child) : VERDICT_NOT_AT_HAND;

    return result == VERDICT_NOT_AT_HAND ? store_node_next(&directory->base, SIZE_MAX, child)
                                         : result;
}

static int next(void *context, struct walker_node *base, struct walker_node **child)
{
    NFS_PATIENCE(NFS_UNTIL_AWAY);
    struct node *node = (struct node *)base;
    struct walk *walk = context;

    if (node->version)
        return tolerate(walk, next_part(walk, node, child));
    const int result = node->reach == PIN_WITHIN ? next_entry(walk, node, child)
                                                 : next_on_the_way(walk->pass->paths, node, child);

    walk->is_partial |= result < 0 && result != -EACCES;
    return tolerate(walk, result);
}

static int finish(struct walk *walk, struct object *object, const struct version *version,
                  bool was_denied)
{
    const int result = fill_finish(object, version, was_denied);

    walk->pass->closed += result > 0;
    return result;
}

/* The last to end, of its parts and the making of them, finishes the file. */
static int end_part(struct walk *walk, struct node *file)
{
    return --file->parts_left ? 0 : finish(walk, object_in(file), file->version, file->was_denied);
}

static int leave(void *walk, struct walker_node *node)
{
    NFS_PATIENCE(NFS_UNTIL_AWAY);

    return ((struct node *)node)->version ? tolerate(walk, end_part(walk, (struct node *)node)) : 0;
}

static int visit_part(struct walk *walk, struct node *file, uint64_t first)
{
    const int result = fill_part(object_in(file), file->version, first);

    file->was_denied |= result == -EACCES;
    if (result < 0 && result != -EACCES) {
        file->base.base.abandoned = true;
        return result;
    }
    walk->pass->bytes += MIN(file->version->blocks - first, FILL_PART_BLOCKS) * BLOCK_BYTES;
    return end_part(walk, file);
}

/* Returns 1 if it is closed. */
static int fill_at_once(struct walk *walk, struct view *view)
{
    int result = VERDICT_OVERTAKEN;

    for (unsigned tries = 0; verdict_is_open(result) && tries < TRIES_MAX; tries++) {
        TRY(tries ? fetch_current(view, clock_now_ns(), NULL, 0) : 0);
        result = 0;
        for (uint64_t first = 0; result == 0 && first < MAX(view->version->blocks, 1);
             first += FILL_PART_BLOCKS)
            result = fill_part(view->object, view->version, first);
        if (result == 0 || result == -EACCES)
            result = finish(walk, view->object, view->version, result == -EACCES);
    }
    walk->pass->bytes += bytes_of(view->version);
    return result;
}

static int fill(struct walk *walk, struct node *node, struct view *view)
{
    if (view->object->is_directory || view->version->blocks <= FILL_PART_BLOCKS)
        return fill_at_once(walk, view);
    node->version = version_hold(view->version);
    node->parts_left = 1;
    return walker_enter(&node->base.base, NULL);
}

static int take_in(struct walk *walk, struct node *node, bool is_current)
{
    struct pin_pass *pass = walk->pass;
    SCOPED(view_close) struct view view = view_of(object_in(node));
    const int is_new = meet(walk, view.object->id);
    int result = 0;

    if (is_new <= 0 && node->reach == PIN_WITHIN)
        return is_new;
    TRY(is_current ? 0 : fetch_current(&view, INT64_MIN, NULL, 0));
    pass->objects += node->reach == PIN_WITHIN;
    if (pass->kind == PASS_MEASURE) {
        pass->bytes += bytes_of(view.version);
        pass->new_bytes += fill_is_current(view.object, view.version) ? 0 : bytes_of(view.version);
    } else if (!is_current) {
        result = fill(walk, node, &view);
    }
    TRY(tolerate(walk, result));
    if (!view.object->is_directory || (result > 0 && node->reach == PIN_WITHIN))
        return 0;
    result = walker_enter(&node->base.base, view.object->id);
    return result == -ELOOP ? 0 : result;
}

static bool is_current(struct object *object)
{
    AUTO(version_release) struct version *version = object_version(object, INT64_MIN);

    return version && fill_is_current(object, version);
}

static int look_up_cached(struct walk *walk, struct node *node)
{
    SCOPED(attempt_leave) struct attempt attempt = {.volume = walk->volume};

    attempt_enter_offline(&attempt);
    return store_node_look_up(&node->base, STORE_AGE_ANY);
}

/* Returns 1 if the cache has it, and it is current. */
static int look_up(struct walk *walk, struct node *node)
{
    if (walk->pass->kind != PASS_FOLLOW)
        return store_node_look_up(&node->base, STORE_AGE_RECENT);
    if (look_up_cached(walk, node) == 0 && is_current(object_in(node)))
        return 1;
    if (node->base.object)
        object_release(object_of(TAKE(node->base.object)));
    return store_node_look_up(&node->base, STORE_AGE_NOW);
}

static int find_reach(const struct walk *walk, struct node *node)
{
    const struct node *parent = (struct node *)node->base.base.parent;

    node->reach = PIN_WITHIN;
    if (parent && parent->reach == PIN_WITHIN)
        return 0;
    AUTO_FREE char *path = walker_path(&node->base.base);

    TRY(path ? 0 : -ENOMEM);
    node->reach = pins_reach_path(walk->pass->paths, parent ? path : "");
    return 0;
}

static int visit_entry(struct walk *walk, struct node *node)
{
    TRY(find_reach(walk, node));
    const int found = look_up(walk, node);

    walk->is_partial |= found < 0 && found != -ENOENT && found != -EACCES;
    return found < 0 ? found : take_in(walk, node, found);
}

static int visit(void *context, struct walker_node *base)
{
    NFS_PATIENCE(NFS_UNTIL_AWAY);
    struct node *node = (struct node *)base;
    struct walk *walk = context;

    if (!walk->pass->proceed(walk->pass))
        return -EINTR;
    return tolerate(walk, *base->name
                              ? visit_entry(walk, node)
                              : visit_part(walk, (struct node *)base->parent, node->first_block));
}

static void clear(void *context, struct walker_node *node)
{
    if (((struct node *)node)->version)
        version_release(((struct node *)node)->version);
    store_node_clear(context, node);
}

static int walk_tree(struct walk *walk)
{
    static const struct walker_ops ops = {sizeof(struct node), next, visit, leave, clear};
    SCOPED(walker_close)
    struct walker walker = WALKER(.ops = &ops, walk, .extra_threads = WALKER_THREADS_MAX - 1);
    AUTO(walker_release) struct walker_node *base = store_node_root(&walker, &walk->volume->store);
    struct node *root = (struct node *)base;

    TRY(root ? find_reach(walk, root) : -ENOMEM);
    TRY(take_in(walk, root, walk->pass->kind == PASS_FOLLOW && is_current(object_in(root))));
    return walker_run(&walker);
}

int pin_pass_run(struct pin_pass *pass)
{
    NFS_PATIENCE(NFS_UNTIL_AWAY);
    struct disk_cache *disk = volume_of(pass->mounted)->cached.disk;
    struct walk walk = {pass, .lock = PTHREAD_MUTEX_INITIALIZER};
    struct store *store;

    TRY(volume_open_beside(pass->mounted, &store));
    walk.volume = volume_of(store);
    walk.volume->actimeo_ns = RECENT_NS;
    walk.volume->has_no_prefetch = true;
    walk.volume->cached.disk = disk;
    walk.volume->cached.pins_all = pass->kind != PASS_MEASURE;
    int result = walk_tree(&walk);

    store->ops->free(store);
    if (result == 0 && pass->sweeps && !walk.is_partial)
        result = disk_cache_sweep(disk, was_met, &walk);
    tdestroy(walk.ids, free);
    disk_cache_sync(disk);
    return result ?: walk.failure;
}

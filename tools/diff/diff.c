/*
 * It walks both sides together. What only one side has is *loose* until the other shows its id
 * somewhere, which makes a rename. Loose directories are entered last, so a move costs no walk.
 */
#include "tools/diff/diff.h"

#include "client-module/volume/read/fetch.h"
#include "client-module/volume/snapshot/remote.h"
#include "client-module/volume/snapshot/store.h"
#include "common/clock.h"
#include "format/layout.h"
#include "tools/diff/suspects.h"
#include "tools/walker/walker.h"

#include <sys/param.h>
#include <utlist.h>

enum {
    PRELOAD_ENTRIES = 256
};

struct item {
    struct walker_node base;
    struct suspect entry; /* its name is unset */
    struct object *objects[SIDES];
    struct suspects children;
    size_t taken;
    bool is_listed;

    /* Under the walk's lock. */
    bool is_waiting; /* in the table, where the other side can find it */
    bool is_entered;
    UT_hash_handle hh;
    struct item *prev, *next;
};

struct walk {
    const struct diff *diff;
    int64_t number; /* of the earlier snapshot */
    int64_t started_ns;
    bool enters[SIDES]; /* loose directories, as they are found */

    pthread_mutex_t lock; /* guards the rest */
    struct item *loose;   /* references */
    struct item *waiting[SIDES];
};

static enum side side_of(const struct item *loose)
{
    return loose->entry.is_in[BEFORE] ? BEFORE : AFTER;
}

static int report(const struct walk *walk, enum diff_kind kind, const struct item *item,
                  const struct item *from)
{
    AUTO_FREE char *path = walker_path(&item->base);
    AUTO_FREE char *old_path = from ? walker_path(&from->base) : NULL;

    if (!path || (from && !old_path))
        return -ENOMEM;
    return walk->diff->found(walk->diff->context,
                             &(struct diff_item){kind, S_ISDIR(item->entry.type), path, old_path});
}

/* Turns a failure into a finding. Returns what must end the walk. */
static int judge(const struct walk *walk, const struct item *item, int result)
{
    if (result == STORE_DAMAGED || result == -EIO)
        return report(walk, DIFF_DAMAGED, item, NULL);
    if (store_is_denial(result) || result == -EPERM)
        return report(walk, DIFF_DENIED, item, NULL);
    /* It has gone from the live volume meanwhile. A snapshot's end is caught at the walk's. */
    return result == -ENOENT || result == -ESTALE ? 0 : MIN(result, 0);
}

/* `place` is the item under whose name that side has it. */
static int look_up(const struct walk *walk, struct item *item, enum side side,
                   const struct item *place)
{
    const struct item *parent = (const struct item *)place->base.parent;
    struct store_found found;

    if (item->objects[side])
        return 0;
    TRY(STORE_CALL(lookup, &parent->objects[side]->base, place->base.name, STORE_AGE_ANY, &found));
    item->objects[side] = object_of(found.object);
    SCOPED(view_close) struct view view = view_of(item->objects[side]);

    return fetch_current(&view, view.object->volume->snapshot ? INT64_MIN : walk->started_ns, NULL,
                         0);
}

static bool same_time(struct timespec a, struct timespec b)
{
    return a.tv_sec == b.tv_sec && a.tv_nsec == b.tv_nsec;
}

/* A rekey replaces every block, and leaves the times alone. */
static bool contents_differ(const struct version *old, const struct version *new)
{
    const struct stat *a = &old->meta.stat;
    const struct stat *b = &new->meta.stat;

    if (a->st_size != b->st_size || old->blocks != new->blocks)
        return true;
    return memcmp(old->top, new->top, (size_t)layout_top_count(old->blocks) * ENTRY_BYTES) != 0 &&
           (old->oldest_epoch == new->oldest_epoch || !same_time(a->st_ctim, b->st_ctim) ||
            !same_time(a->st_mtim, b->st_mtim));
}

/* Returns 1 if they do. */
static int xattrs_differ(struct view views[SIDES])
{
    struct span lists[SIDES];

    for (int side = 0; side < SIDES; side++) {
        TRY(fetch_current(&views[side], INT64_MIN, &(struct want){.kind = WANT_EXTENSIONS}, 1));
        TRY(view_extensions(&views[side], &lists[side]));
    }
    return !span_equal(lists[BEFORE], lists[AFTER]);
}

static int compare_versions(const struct walk *walk, const struct item *item,
                            struct view views[SIDES])
{
    for (int side = 0; side < SIDES; side++)
        TRY(fetch_current(&views[side], INT64_MIN, NULL, 0));
    const struct stat a = views[BEFORE].version->meta.stat;
    const struct stat b = views[AFTER].version->meta.stat;

    if (!S_ISDIR(a.st_mode) && contents_differ(views[BEFORE].version, views[AFTER].version))
        return report(walk, DIFF_MODIFIED, item, NULL);
    /* A directory's time follows its names, whose changes are listed. */
    const bool is_touched = !S_ISDIR(a.st_mode) && !same_time(a.st_mtim, b.st_mtim);
    const int differs =
        is_touched || a.st_mode != b.st_mode || a.st_uid != b.st_uid || a.st_gid != b.st_gid ? 1
        : same_time(a.st_ctim, b.st_ctim)                                                    ? 0
                                          : xattrs_differ(views);

    return differs > 0 ? report(walk, DIFF_ATTRIBUTES, item, NULL) : differs;
}

static int compare_objects(const struct walk *walk, struct item *item)
{
    struct view views[SIDES] = {view_of(item->objects[BEFORE]), view_of(item->objects[AFTER])};
    const int result = compare_versions(walk, item, views);

    view_close(&views[BEFORE]);
    view_close(&views[AFTER]);
    return result < 0 || !S_ISDIR(item->entry.type) ? result
                                                    : walker_enter(&item->base, item->entry.id);
}

static int compare(const struct walk *walk, struct item *item, const struct item *before)
{
    return judge(walk, item, look_up(walk, item, BEFORE, before) ?: look_up(walk, item, AFTER, item) ?: compare_objects(walk, item));
}

/* These two need the lock. */

static void stop_waiting(struct walk *walk, struct item *item)
{
    if (item->is_waiting)
        HASH_DEL(walk->waiting[side_of(item)], item);
    item->is_waiting = false;
}

static void add_loose(struct walk *walk, struct item *item, bool may_wait)
{
    struct item **table = &walk->waiting[side_of(item)];
    struct item *twin;

    walker_hold(&item->base);
    DL_APPEND(walk->loose, item);
    HASH_FIND(hh, *table, item->entry.id, OBJECT_ID_BYTES, twin);
    if (twin || !may_wait)
        return;
    HASH_ADD(hh, *table, entry.id, OBJECT_ID_BYTES, item);
    item->is_waiting = item->hh.tbl != NULL;
}

/* Gives a reference to the other side's loose item with its id. Otherwise it becomes loose. */
static struct item *find_partner(struct walk *walk, struct item *item)
{
    WITH_LOCK(&walk->lock);
    struct item *partner;

    HASH_FIND(hh, walk->waiting[!side_of(item)], item->entry.id, OBJECT_ID_BYTES, partner);
    if (partner) {
        stop_waiting(walk, partner);
        DL_DELETE(walk->loose, partner);
    } else {
        item->is_entered =
            S_ISDIR(item->entry.type) && (walk->enters[side_of(item)] || item->is_entered);
        add_loose(walk, item, !item->is_entered);
    }
    return partner;
}

static int enter_loose(const struct walk *walk, struct item *item)
{
    return judge(walk, item,
                 look_up(walk, item, side_of(item), item)
                     ?: walker_enter(&item->base, item->entry.id));
}

/* A directory that has been made since can have come from nowhere, and may hold what has moved. */
static bool is_new(const struct walk *walk, struct item *item)
{
    int64_t born;

    return S_ISDIR(item->entry.type) && side_of(item) == AFTER &&
           look_up(walk, item, AFTER, item) == 0 &&
           snapshots_ask_birth(item->objects[AFTER], &born) == 0 && born >= walk->number;
}

static int visit(void *context, struct walker_node *node)
{
    struct item *item = (struct item *)node;
    struct walk *walk = context;

    TRY(walk->diff->proceed(walk->diff->context));
    if (item->entry.is_in[BEFORE] && item->entry.is_in[AFTER])
        return compare(walk, item, item);
    item->is_entered = !walk->enters[AFTER] && is_new(walk, item);
    struct item *partner = find_partner(walk, item);
    AUTO(walker_release) struct walker_node *held = (struct walker_node *)partner;

    if (!held)
        return item->is_entered ? enter_loose(walk, item) : 0;
    struct item *later = side_of(item) == AFTER ? item : partner;
    const struct item *earlier = later == item ? partner : item;

    TRY(report(walk, DIFF_RENAMED, later, earlier));
    return compare(walk, later, earlier);
}

static void preload(const struct item *directory)
{
    const struct suspect *first = directory->children.items + directory->taken;
    const size_t left = MIN(directory->children.count - directory->taken, PRELOAD_ENTRIES);
    struct store_entry entries[PRELOAD_ENTRIES];
    size_t count = 0;

    for (const struct suspect *each = first; each < first + left; each++)
        if (each->is_in[BEFORE] && each->is_in[AFTER])
            entries[count++] =
                (struct store_entry){each->position >> 1, .type = each->type, each->name};
    for (int side = 0; side < SIDES && count > WALKER_THREADS_MAX; side++)
        STORE_CALL(preload, &directory->objects[side]->base, entries, count);
}

static int next(void *context, struct walker_node *node, struct walker_node **child)
{
    struct item *directory = (struct item *)node;
    const struct walk *walk = context;

    if (!directory->is_listed) {
        const struct suspects_query query = {
            {directory->objects[BEFORE], directory->objects[AFTER]},
            walk->number,
            walk->diff->compares_all};
        const int result = suspects_find(query, &directory->children);

        directory->is_listed = true;
        if (result < 0)
            return judge(walk, directory, result);
    }
    if (directory->taken == directory->children.count) {
        suspects_clear(&directory->children);
        return 0;
    }
    if (directory->taken % PRELOAD_ENTRIES == 0)
        preload(directory);
    const struct suspect *entry = &directory->children.items[directory->taken++];

    *child = walker_child(node, entry->name);
    if (!*child)
        return -ENOMEM;
    ((struct item *)*child)->entry = *entry;
    ((struct item *)*child)->entry.name = NULL;
    return 0;
}

static void clear(void *context, struct walker_node *node)
{
    struct item *item = (struct item *)node;

    (void)context;
    for (int side = 0; side < SIDES; side++)
        if (item->objects[side])
            object_release(item->objects[side]);
    suspects_clear(&item->children);
}

/* No thread is at work. */
static int enter_all_loose(struct walk *walk, struct walker *walker, enum side side)
{
    walk->enters[side] = true;
    for (struct item *item = walk->loose; item; item = item->next) {
        if (side_of(item) != side || !S_ISDIR(item->entry.type) || item->is_entered)
            continue;
        stop_waiting(walk, item);
        item->is_entered = true;
        TRY(walk->diff->proceed(walk->diff->context));
        TRY(enter_loose(walk, item));
    }
    return walker_run(walker);
}

static int compare_trees(struct walk *walk, struct walker *walker)
{
    AUTO(walker_release) struct walker_node *node = walker_root(walker, "");
    struct store *stores[SIDES] = {walk->diff->before, walk->diff->after};
    struct item *root = (struct item *)node;
    struct store_attr attr;

    if (!root)
        return -ENOMEM;
    root->entry.type = S_IFDIR;
    memcpy(root->entry.id, stores[BEFORE]->root->id, OBJECT_ID_BYTES);
    for (int side = 0; side < SIDES; side++) {
        root->objects[side] = object_of(stores[side]->root);
        object_hold(root->objects[side]);
    }
    TRY(STORE_CALL(getattr, stores[AFTER]->root, STORE_AGE_NOW, &attr));
    TRY(judge(walk, root, compare_objects(walk, root)));
    TRY(walker_run(walker));
    TRY(enter_all_loose(walk, walker, BEFORE));
    TRY(enter_all_loose(walk, walker, AFTER));
    for (int side = 0; side < SIDES; side++)
        TRY(STORE_CALL(getattr, stores[side]->root, STORE_AGE_NOW, &attr));
    for (const struct item *item = walk->loose; item; item = item->next)
        TRY(report(walk, side_of(item) == BEFORE ? DIFF_REMOVED : DIFF_ADDED, item, NULL));
    return 0;
}

int diff_run(const struct diff *diff)
{
    static const struct walker_ops ops = {sizeof(struct item), next, visit, NULL, clear};
    struct walk walk = {diff, volume_of(diff->before)->snapshot->number, clock_now_ns(),
                        .lock = PTHREAD_MUTEX_INITIALIZER};
    SCOPED(walker_close)
    struct walker walker = WALKER(.ops = &ops, &walk, .extra_threads = WALKER_THREADS_MAX - 1);
    const int result = compare_trees(&walk, &walker);

    for (int side = 0; side < SIDES; side++)
        HASH_CLEAR(hh, walk.waiting[side]);
    for (struct item *item = walk.loose, *following; item; item = following) {
        following = item->next;
        walker_release(&item->base);
    }
    return result;
}

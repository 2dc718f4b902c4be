/* A file's children in the walk are its pieces, so that several threads read one large file. */
#include "tools/verify/verify.h"

#include "common/clock.h"
#include "common/log.h"
#include "tools/verify/links.h"
#include "tools/walker/store_node.h"

#include <sys/param.h>
#include <time.h>

#define PROGRESS_INTERVAL_NS (250 * NS_PER_MS)

enum {
    THREADS = 16, /* most of them wait for the network */
    PAGE_BYTES = 4096,
};

/* An object, or a piece of a file. */
struct item {
    struct store_node node;
    uint64_t offset; /* of a piece; in a file, where the search for the next one starts */
    nlink_t subdirectories;

    /* Under the walk's lock: the bytes that were closed to the caller. */
    struct stretches denied;
    struct stretches sealed;
};

struct walk {
    struct store *store;
    struct verify_observer observer;
    struct timespec started;

    pthread_mutex_t lock; /* guards all below */
    bool names_in_doubt;  /* some may have been missed, or met twice */
    struct link_tally *links;
    struct verify_totals totals;
    int64_t progress_ns;
};

static struct item *parent_of(const struct item *item)
{
    return (struct item *)item->node.base.parent;
}

static bool is_directory(const struct item *item)
{
    return S_ISDIR(item->node.attr.stat.st_mode);
}

static void count(struct walk *walk, uint64_t *total, uint64_t amount)
{
    int64_t now = clock_now_ns();
    WITH_LOCK(&walk->lock);

    *total += amount;
    if (!walk->observer.progress || now < walk->progress_ns + PROGRESS_INTERVAL_NS)
        return;
    walk->progress_ns = now;
    walk->observer.progress(walk->observer.context, &walk->totals);
}

static void doubt_names(struct walk *walk)
{
    WITH_LOCK(&walk->lock);

    walk->names_in_doubt = true;
}

static void announce(struct walk *walk, enum verify_finding finding, const char *path,
                     const struct stretches *ranges)
{
    WITH_LOCK(&walk->lock);

    walk->totals.findings[finding]++;
    walk->observer.found(walk->observer.context, finding, path,
                         ranges ? ranges : &(struct stretches){0});
}

static void announce_ranges(struct walk *walk, enum verify_finding finding, const struct item *item,
                            struct stretches *ranges)
{
    AUTO_FREE char *path = ranges->count ? walker_path(&item->node.base) : NULL;

    stretches_tidy(ranges);
    if (ranges->count)
        announce(walk, finding, path ? path : "?", ranges);
}

/* Several threads share a file, so only the last knows all of its closed ranges. */
static void clear(void *walk, struct walker_node *node)
{
    struct item *item = (struct item *)node;

    announce_ranges(walk, VERIFY_DENIED, item, &item->denied);
    announce_ranges(walk, VERIFY_SEALED, item, &item->sealed);
    stretches_clear(&item->denied);
    stretches_clear(&item->sealed);
    store_node_clear(walk, node);
}

/*
 * The server calls its handle stale. Only a look-up by name tells what became of it: -ENOENT if it
 * was removed or replaced, and -EIO if it is still there.
 */
static int explain_absence(struct store *store, const struct item *item)
{
    struct store_found found;
    int result = -ESTALE;

    for (; parent_of(item); item = parent_of(item)) {
        result = store->ops->lookup(store, parent_of(item)->node.object, item->node.base.name,
                                    STORE_AGE_NOW, &found);
        if (result != -ESTALE)
            break;
    }
    if (result < 0)
        return result == -ESTALE ? -EIO : result;
    store->ops->release(store, found.object);
    return found.object == item->node.object || !item->node.object ? -EIO : -ENOENT;
}

/* Turns a failure into a finding, once for each item. Returns what must end the walk. */
static int judge(struct walk *walk, struct item *item, int result)
{
    AUTO_FREE char *path = NULL;

    if (result >= 0 || atomic_exchange(&item->node.base.abandoned, true))
        return 0;
    if (!item->node.object || is_directory(item))
        doubt_names(walk);
    if (result == -ESTALE)
        result = explain_absence(walk->store, item);
    if (result == -ENOENT) /* removed or renamed since it was listed */
        return 0;
    if (result != STORE_DAMAGED && result != -EIO && result != -EACCES && result != -EPERM)
        return result;
    path = walker_path(&item->node.base);
    if (!path)
        return -ENOMEM;
    if (result == STORE_DAMAGED)
        announce(walk, VERIFY_DAMAGED, path, NULL);
    else
        announce(walk, result == -EIO ? VERIFY_UNCHECKED : VERIFY_DENIED, path, NULL);
    return 0;
}

static int refuse(const struct item *item, const char *why)
{
    AUTO_FREE char *path = walker_path(&item->node.base);

    if (!path)
        return -ENOMEM;
    log_error("integrity: %s: %s; restore it from a backup", path, why);
    return STORE_DAMAGED;
}

static bool changed_during(const struct walk *walk, const struct stat *stat)
{
    return stat->st_ctim.tv_sec == walk->started.tv_sec
               ? stat->st_ctim.tv_nsec >= walk->started.tv_nsec
               : stat->st_ctim.tv_sec > walk->started.tv_sec;
}

/* Returns 1 for the first name of a file that is met. */
static int count_name(struct walk *walk, const struct item *item)
{
    AUTO_FREE char *path = walker_path(&item->node.base);
    WITH_LOCK(&walk->lock);

    walk->names_in_doubt |= changed_during(walk, &item->node.attr.stat);
    return path ? links_count(&walk->links, &item->node.attr.stat, path) : -ENOMEM;
}

/* All of an object's xattrs are sealed together, so fetching their names checks their values. */
static int read_extensions(struct store *store, const struct item *item)
{
    AUTO_FREE uint8_t *names = NULL;
    AUTO_FREE char *target = NULL;
    size_t size;

    TRY(store->ops->getxattr(store, item->node.object, STORE_AGE_ANY, NULL, &names, &size));
    return S_ISLNK(item->node.attr.stat.st_mode)
               ? store->ops->readlink(store, item->node.object, &target)
               : 0;
}

static int start_directory(struct walk *walk, struct item *item)
{
    const int result = walker_enter(&item->node.base, item->node.object->id);

    if (result == -ELOOP)
        return refuse(item, "it contains itself");
    TRY(result);
    count(walk, &walk->totals.directories, 1);
    return 0;
}

static int start_file(struct walk *walk, struct item *item)
{
    const struct stat *stat = &item->node.attr.stat;
    int is_first = stat->st_nlink == 1 ? 1 : count_name(walk, item);

    if (is_first <= 0)
        return is_first;
    count(walk, &walk->totals.files, 1);
    TRY(read_extensions(walk->store, item));
    return S_ISREG(stat->st_mode) && stat->st_size ? walker_enter(&item->node.base, NULL) : 0;
}

static int start_child(struct walk *walk, struct item *item)
{
    TRY(store_node_look_up(&item->node, STORE_AGE_ANY));
    return is_directory(item) ? start_directory(walk, item) : start_file(walk, item);
}

static int finish_directory(struct walk *walk, struct item *item)
{
    struct store *store = walk->store;
    struct store_attr now;

    TRY(store->ops->getattr(store, item->node.object, STORE_AGE_NOW, &now));
    if (now.outside_edits != item->node.attr.outside_edits || changed_during(walk, &now.stat))
        doubt_names(walk);
    else if (now.stat.st_nlink != 2 + item->subdirectories)
        return refuse(item, "its link count does not match its entries");
    return read_extensions(store, item);
}

static int next_entry(struct item *directory, struct walker_node **child)
{
    TRY(store_node_next(&directory->node, SIZE_MAX, child));
    directory->subdirectories += *child && S_ISDIR(((struct store_node *)*child)->listed_type);
    return 0;
}

static int note_closed(struct walk *walk, struct item *item, int result, uint64_t offset)
{
    WITH_LOCK(&walk->lock);

    return stretches_add(result == -EACCES ? &item->denied : &item->sealed, offset,
                         MIN(offset + PAGE_BYTES, (uint64_t)item->node.attr.stat.st_size));
}

/* A refusal does not say which blocks it is for, and those between them must still be checked. */
static int read_by_blocks(struct walk *walk, struct item *item, uint64_t offset, uint8_t *buffer)
{
    const uint64_t end = MIN(offset + STORE_IO_BYTES_MAX, (uint64_t)item->node.attr.stat.st_size);
    struct store *store = walk->store;

    TRY(store->ops->access(store, item->node.object, R_OK));
    for (; offset < end; offset += PAGE_BYTES) {
        size_t got = 0;
        int result = store->ops->read(store, item->node.object, offset, PAGE_BYTES, buffer, &got);

        TRY(result == -EACCES || result == -EKEYREJECTED ? note_closed(walk, item, result, offset)
                                                         : result);
        count(walk, &walk->totals.bytes, got);
    }
    return 0;
}

static int next_piece(struct store *store, struct item *file, struct walker_node **piece)
{
    uint64_t offset;

    if (file->offset >= (uint64_t)file->node.attr.stat.st_size)
        return 0;
    const int result = store->ops->seek(store, file->node.object, SEEK_DATA, file->offset, &offset);

    if (result < 0)
        return result == -ENXIO ? 0 : result;
    *piece = walker_child(&file->node.base, "");
    if (!*piece)
        return -ENOMEM;
    offset -= offset % PAGE_BYTES;
    ((struct item *)*piece)->offset = offset;
    file->offset = offset + STORE_IO_BYTES_MAX;
    return 0;
}

static int read_piece(struct walk *walk, struct item *file, uint64_t offset)
{
    AUTO_FREE uint8_t *buffer = malloc(STORE_IO_BYTES_MAX);
    struct store *store = walk->store;
    size_t got;

    if (!buffer)
        return -ENOMEM;
    const int result =
        store->ops->read(store, file->node.object, offset, STORE_IO_BYTES_MAX, buffer, &got);

    if (store_is_denial(result))
        return read_by_blocks(walk, file, offset, buffer);
    TRY(result);
    count(walk, &walk->totals.bytes, got);
    return 0;
}

static int next(void *context, struct walker_node *node, struct walker_node **child)
{
    struct item *item = (struct item *)node;
    struct walk *walk = context;

    return judge(walk, item,
                 is_directory(item) ? next_entry(item, child)
                                    : next_piece(walk->store, item, child));
}

static int visit(void *walk, struct walker_node *node)
{
    struct item *item = (struct item *)node;
    struct item *parent = parent_of(item);

    return is_directory(parent) ? judge(walk, item, start_child(walk, item))
                                : judge(walk, parent, read_piece(walk, parent, item->offset));
}

static int leave(void *walk, struct walker_node *node)
{
    struct item *item = (struct item *)node;

    return is_directory(item) ? judge(walk, item, finish_directory(walk, item)) : 0;
}

static void check_link_counts(struct walk *walk)
{
    char *path;

    while ((path = links_take_unmatched(&walk->links))) {
        if (!walk->names_in_doubt) {
            log_error("integrity: %s: its link count does not match its names; restore it and "
                      "its other names from a backup",
                      path);
            announce(walk, VERIFY_DAMAGED, path, NULL);
        }
        free(path);
    }
}

static int walk_store(struct walk *walk)
{
    static const struct walker_ops ops = {sizeof(struct item), next, visit, leave, clear};
    SCOPED(walker_close)
    struct walker walker = WALKER(.ops = &ops, walk, .extra_threads = THREADS - 1);
    struct store *store = walk->store;
    AUTO(walker_release) struct walker_node *node = store_node_root(&walker, store);
    struct item *root = (struct item *)node;

    if (!root)
        return -ENOMEM;
    const int result = store->ops->getattr(store, store->root, STORE_AGE_ANY, &root->node.attr);

    TRY(judge(walk, root, result < 0 ? result : start_directory(walk, root)));
    return walker_run(&walker);
}

int verify_store(struct store *store, struct verify_observer observer, struct verify_totals *out)
{
    struct walk walk = {
        .store = store,
        .observer = observer,
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .progress_ns = clock_now_ns(),
    };

    clock_gettime(CLOCK_REALTIME, &walk.started);
    const int result = walk_store(&walk);

    walk.names_in_doubt |= result < 0;
    check_link_counts(&walk);
    *out = walk.totals;
    out->met_all = !walk.names_in_doubt;
    return result;
}

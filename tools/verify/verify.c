/*
 * Directories and files with more to read lie on one stack. A worker takes the top one, and so owns
 * its cursor; claims the next entry or stretch; puts it back for the others; and then reads what it
 * has claimed. Going deepest first keeps the stack short.
 */
#include "tools/verify/verify.h"

#include "common/clock.h"
#include "common/log.h"
#include "common/pool.h"
#include "tools/verify/item.h"
#include "tools/verify/links.h"

#include <sys/param.h>
#include <time.h>
#include <utlist.h>

#define PROGRESS_INTERVAL_NS (250 * NS_PER_MS)

enum {
    WORKERS = 16, /* most of them wait for the network */
    PAGE_BYTES = 4096,
};

struct walk {
    struct store *store;
    struct verify_observer observer;
    struct timespec started;

    pthread_mutex_t lock; /* guards all below */
    pthread_cond_t changed;
    struct item *stack;
    unsigned busy;
    int error;
    bool names_in_doubt; /* some may have been missed, or met twice */
    struct link_tally *links;
    struct verify_totals totals;
    int64_t progress_ns;
};

static void offer(struct walk *walk, struct item *item)
{
    WITH_LOCK(&walk->lock);

    item->references++;
    LL_PREPEND(walk->stack, item);
    pthread_cond_signal(&walk->changed);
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
    AUTO_FREE char *path = ranges->count ? item_path(item) : NULL;

    stretches_tidy(ranges);
    if (ranges->count)
        announce(walk, finding, path ? path : "?", ranges);
}

/* Several workers share a file, so only the last knows all of its closed ranges. */
static void item_release(struct walk *walk, struct item *item)
{
    while (item && --item->references == 0) {
        struct item *parent = item->parent;

        announce_ranges(walk, VERIFY_DENIED, item, &item->denied);
        announce_ranges(walk, VERIFY_SEALED, item, &item->sealed);
        item_free(walk->store, item);
        item = parent;
    }
}

/*
 * The server calls its handle stale. Only a look-up by name tells what became of it: -ENOENT if it
 * was removed or replaced, and -EIO if it is still there.
 */
static int explain_absence(struct store *store, const struct item *item)
{
    struct store_found found;
    int result = -ESTALE;

    for (; item->parent; item = item->parent) {
        result = store->ops->lookup(store, item->parent->object, item->name, STORE_AGE_NOW, &found);
        if (result != -ESTALE)
            break;
    }
    if (result < 0)
        return result == -ESTALE ? -EIO : result;
    store->ops->release(store, found.object);
    return found.object == item->object || !item->object ? -EIO : -ENOENT;
}

/* Turns a failure into a finding, once for each item. Returns what must end the walk. */
static int judge(struct walk *walk, struct item *item, int result)
{
    AUTO_FREE char *path = NULL;

    if (result >= 0 || atomic_exchange(&item->failed, true))
        return 0;
    if (!item->object || S_ISDIR(item->attr.stat.st_mode))
        doubt_names(walk);
    if (result == -ESTALE)
        result = explain_absence(walk->store, item);
    if (result == -ENOENT) /* removed or renamed since it was listed */
        return 0;
    if (result != STORE_DAMAGED && result != -EIO && result != -EACCES && result != -EPERM)
        return result;
    path = item_path(item);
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
    AUTO_FREE char *path = item_path(item);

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
    AUTO_FREE char *path = item_path(item);
    WITH_LOCK(&walk->lock);

    walk->names_in_doubt |= changed_during(walk, &item->attr.stat);
    return path ? links_count(&walk->links, &item->attr.stat, path) : -ENOMEM;
}

/* All of an object's xattrs are sealed together, so fetching their names checks their values. */
static int read_extensions(struct store *store, const struct item *item)
{
    AUTO_FREE uint8_t *names = NULL;
    AUTO_FREE char *target = NULL;
    size_t size;

    TRY(store->ops->getxattr(store, item->object, STORE_AGE_ANY, NULL, &names, &size));
    return S_ISLNK(item->attr.stat.st_mode) ? store->ops->readlink(store, item->object, &target)
                                            : 0;
}

static int start_directory(struct walk *walk, struct item *item)
{
    for (const struct item *above = item->parent; above; above = above->parent)
        if (above->object == item->object)
            return refuse(item, "it contains itself");
    count(walk, &walk->totals.directories, 1);
    offer(walk, item);
    return 0;
}

static int start_file(struct walk *walk, struct item *item)
{
    const struct stat *stat = &item->attr.stat;
    int is_first = stat->st_nlink == 1 ? 1 : count_name(walk, item);

    if (is_first <= 0)
        return is_first;
    count(walk, &walk->totals.files, 1);
    TRY(read_extensions(walk->store, item));
    if (S_ISREG(stat->st_mode) && stat->st_size)
        offer(walk, item);
    return 0;
}

static int start_child(struct walk *walk, struct item *item)
{
    struct store_found found;

    TRY(walk->store->ops->lookup(walk->store, item->parent->object, item->name, STORE_AGE_ANY,
                                 &found));
    item->object = found.object;
    item->attr = found.attr;
    return S_ISDIR(found.attr.stat.st_mode) ? start_directory(walk, item) : start_file(walk, item);
}

static int finish_directory(struct walk *walk, struct item *item)
{
    struct store *store = walk->store;
    struct store_attr now;

    store_listing_clear(&item->listing);
    TRY(store->ops->getattr(store, item->object, STORE_AGE_NOW, &now));
    if (now.outside_edits != item->attr.outside_edits || changed_during(walk, &now.stat))
        doubt_names(walk);
    else if (now.stat.st_nlink != 2 + item->subdirectories)
        return refuse(item, "its link count does not match its entries");
    return read_extensions(store, item);
}

static int list_more(struct store *store, struct item *item)
{
    store_listing_clear(&item->listing);
    item->taken = 0;
    TRY(store->ops->list(store, item->object, item->position, &item->listing));
    store->ops->preload(store, item->object, item->listing.entries, item->listing.count);
    return 0;
}

static int advance_directory(struct walk *walk, struct item *item)
{
    const struct store_entry *entry;
    struct item *child;
    int result;

    if (item->taken == item->listing.count && !item->listing.at_end)
        TRY(list_more(walk->store, item));
    if (item->taken == item->listing.count)
        return finish_directory(walk, item);
    entry = &item->listing.entries[item->taken++];
    item->position = entry->cookie;
    item->subdirectories += S_ISDIR(entry->type);
    child = item_new(item, entry->name);
    if (!child)
        return -ENOMEM;
    offer(walk, item);
    result = judge(walk, child, start_child(walk, child));
    item_release(walk, child);
    return result;
}

static int note_closed(struct walk *walk, struct item *item, int result, uint64_t offset)
{
    WITH_LOCK(&walk->lock);

    return stretches_add(result == -EACCES ? &item->denied : &item->sealed, offset,
                         MIN(offset + PAGE_BYTES, (uint64_t)item->attr.stat.st_size));
}

/* A refusal does not say which blocks it is for, and those between them must still be checked. */
static int read_by_blocks(struct walk *walk, struct item *item, uint64_t offset, uint8_t *buffer)
{
    const uint64_t end = MIN(offset + STORE_IO_BYTES_MAX, (uint64_t)item->attr.stat.st_size);
    struct store *store = walk->store;

    TRY(store->ops->access(store, item->object, R_OK));
    for (; offset < end; offset += PAGE_BYTES) {
        size_t got = 0;
        int result = store->ops->read(store, item->object, offset, PAGE_BYTES, buffer, &got);

        TRY(result == -EACCES || result == -EKEYREJECTED ? note_closed(walk, item, result, offset)
                                                         : result);
        count(walk, &walk->totals.bytes, got);
    }
    return 0;
}

static int advance_file(struct walk *walk, struct item *item)
{
    struct store *store = walk->store;
    AUTO_FREE uint8_t *buffer = NULL;
    uint64_t offset;
    size_t got;
    int result = store->ops->seek(store, item->object, SEEK_DATA, item->position, &offset);

    if (result < 0)
        return result == -ENXIO ? 0 : result;
    offset -= offset % PAGE_BYTES;
    item->position = offset + STORE_IO_BYTES_MAX;
    if (item->position < (uint64_t)item->attr.stat.st_size)
        offer(walk, item);
    buffer = malloc(STORE_IO_BYTES_MAX);
    if (!buffer)
        return -ENOMEM;
    result = store->ops->read(store, item->object, offset, STORE_IO_BYTES_MAX, buffer, &got);
    if (result == -EACCES || result == -EKEYREJECTED)
        return read_by_blocks(walk, item, offset, buffer);
    TRY(result);
    count(walk, &walk->totals.bytes, got);
    return 0;
}

static int advance(struct walk *walk, struct item *item)
{
    if (item->failed)
        return 0;
    return judge(walk, item,
                 S_ISDIR(item->attr.stat.st_mode) ? advance_directory(walk, item)
                                                  : advance_file(walk, item));
}

/* After an error the workers only empty the stack. */
static void *work(void *argument)
{
    struct walk *walk = argument;
    WITH_LOCK(&walk->lock);

    while (walk->stack || walk->busy) {
        struct item *item = walk->stack;
        int result = walk->error;

        if (!item) {
            pthread_cond_wait(&walk->changed, &walk->lock);
            continue;
        }
        LL_DELETE(walk->stack, item);
        walk->busy++;
        pthread_mutex_unlock(&walk->lock);
        if (!result)
            result = advance(walk, item);
        item_release(walk, item);
        pthread_mutex_lock(&walk->lock);
        walk->busy--;
        if (!walk->error)
            walk->error = result;
    }
    pthread_cond_broadcast(&walk->changed);
    return NULL;
}

static void run_workers(struct walk *walk)
{
    pthread_t threads[WORKERS - 1];
    size_t started = 0;

    while (started < COUNT_OF(threads) && thread_start(&threads[started], work, walk) == 0)
        started++;
    work(walk);
    while (started)
        pthread_join(threads[--started], NULL);
}

static void check_link_counts(struct walk *walk)
{
    char *path;

    while ((path = links_take_unmatched(&walk->links))) {
        if (!walk->names_in_doubt && !walk->error) {
            log_error("integrity: %s: its link count does not match its names; restore it and "
                      "its other names from a backup",
                      path);
            announce(walk, VERIFY_DAMAGED, path, NULL);
        }
        free(path);
    }
}

static int start_root(struct walk *walk)
{
    struct store *store = walk->store;
    struct item *root = item_new(NULL, "");
    int result;

    if (!root)
        return -ENOMEM;
    root->object = store->root;
    store->ops->hold(store, root->object);
    result = store->ops->getattr(store, root->object, STORE_AGE_ANY, &root->attr);
    result = judge(walk, root, result < 0 ? result : start_directory(walk, root));
    item_release(walk, root);
    return result;
}

int verify_store(struct store *store, struct verify_observer observer, struct verify_totals *out)
{
    struct walk walk = {
        .store = store,
        .observer = observer,
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .changed = PTHREAD_COND_INITIALIZER,
        .progress_ns = clock_now_ns(),
    };

    clock_gettime(CLOCK_REALTIME, &walk.started);
    walk.error = start_root(&walk);
    run_workers(&walk);
    check_link_counts(&walk);
    *out = walk.totals;
    out->met_all = !walk.names_in_doubt && !walk.error;
    return walk.error;
}

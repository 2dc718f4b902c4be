#include "tools/mirror/walk.h"

#include "common/clock.h"
#include "common/pool.h"
#include "common/text.h"
#include "format/snapshot.h"
#include "format/stage.h"
#include "tools/mirror/names.h"

#include <string.h>
#include <sys/param.h>

#define TICK_NS (100 * NS_PER_MS)

enum {
    THREADS = 32,
    LARGE_PLACES = 64,   /* such a body gets a thread of its own */
    PAGES_MAX = 1 << 19, /* of one listing, which ends that of a server that would go on for ever */
};

struct walk {
    struct work *work;
    struct pool *pool;
    pthread_mutex_t lock;
    pthread_cond_t idle;
    size_t pending; /* under lock */
};

/* Lists a directory, or fetches some of what one holds. */
struct task {
    struct job job;
    struct walk *walk;
    int (*run)(struct task *task);
    struct nfs_fh directory;
    int64_t since; /* for the directories among the fetches, or the one that is listed */
    bool is_shallow;
    size_t count;
    struct fetch fetches[];
};

static void run_task(struct job *job)
{
    AUTO_FREE struct task *task = (struct task *)job;
    struct walk *walk = task->walk;
    const int result = walk->work->failure ? 0 : task->run(task);
    WITH_LOCK(&walk->lock);

    if (result < 0 && !walk->work->failure)
        walk->work->failure = result;
    if (!--walk->pending)
        pthread_cond_signal(&walk->idle);
}

static int submit(struct task model, const struct fetch *fetches)
{
    struct task *task = malloc(sizeof *task + model.count * sizeof *fetches);

    if (!task)
        return -ENOMEM;
    *task = model;
    task->job = (struct job){.run = run_task};
    memcpy(task->fetches, fetches, model.count * sizeof *fetches);
    pthread_mutex_lock(&model.walk->lock);
    model.walk->pending++;
    pthread_mutex_unlock(&model.walk->lock);
    pool_submit(model.walk->pool, &task->job);
    return 0;
}

static int ask_page(struct work *work, const struct nfs_fh *directory, int64_t since,
                    struct listing_page *page)
{
    AUTO(nfs_call_free) struct nfs_call *call = nfs_call_new(work->settings->remote.client, 0);
    char key[sizeof KEY_LISTING + SNAPSHOT_DIGITS + sizeof page->cursor];
    struct span value = {0};

    if (!call)
        return -ENOMEM;
    TRY(text_format(key, sizeof key, KEY_LISTING "%s%s", snapshot_spell(since).text, page->cursor));
    nfs_putfh(call, directory);
    nfs_getxattr(call, key, &value);
    TRY(work_result(nfs_call_run(call)));
    return listing_decode(value, page) < 0 ? SERVER_FAILED : 0;
}

static int compare_items(const void *a, const void *b)
{
    return memcmp(((const struct listed *)a)->name, ((const struct listed *)b)->name,
                  NAME_HASH_BYTES);
}

static void sort_items(struct listing *listing)
{
    const size_t count = listing->count;

    if (count)
        qsort(listing->items, count, sizeof *listing->items, compare_items);
    listing->count = 0;
    for (size_t i = 0; i < count; i++)
        if (i + 1 == count || compare_items(&listing->items[i], &listing->items[i + 1]) != 0)
            listing->items[listing->count++] = listing->items[i];
}

static int ask_listing(struct work *work, const struct nfs_fh *directory, int64_t since,
                       struct listing *out)
{
    struct listing_page page = {.cursor = LISTING_START};

    if (since && !out->is_changed)
        memcpy(page.cursor, LISTING_START_OLD, sizeof LISTING_START_OLD);
    for (unsigned pages = 0; *page.cursor; pages++) {
        TRY(pages == PAGES_MAX ? SERVER_FAILED : work->failure ?: ask_page(work, directory, since, &page));
        struct listed *items = reallocarray(out->items, out->count + page.count + 1, sizeof *items);

        if (!items)
            return -ENOMEM;
        memcpy(items + out->count, page.items, page.count * sizeof *items);
        out->items = items;
        out->count += page.count;
        /* Then all is compared, so there is no use in going on. */
        if (since && page.is_partial) {
            work->doubts = true;
            return -ECANCELED;
        }
    }
    sort_items(out);
    return 0;
}

static void listing_clear(struct listing *listing)
{
    free(listing->items);
}

static int run_fetches(struct task *task);

static int run_listing(struct task *task)
{
    struct work *work = task->walk->work;
    const struct fetch *own = task->fetches;
    const int64_t since = own->is_known ? task->since : 0;
    SCOPED(listing_clear)
    struct listing listing = {
        own->listed.key, !since,
        !own->is_known || memcmp(own->known_digest, own->listed.digest, LISTED_DIGEST_BYTES) != 0,
        .is_shallow = task->is_shallow};
    AUTO_FREE struct fetch *fetches = NULL;
    const int result = ask_listing(work, &own->fh, since, &listing);
    size_t count = 0;

    if (result == SERVER_DENIED)
        return fetch_note_denial(work, own);
    if (result == SERVER_FAILED)
        return work_note(work, MIRROR_DAMAGED, &own->spot, "the server cannot list it");
    TRY(result ?: names_take(work, &listing, &fetches, &count));
    for (size_t first = 0, end = 1; first < count; end++) {
        if (end < count && end - first < FETCHES_MAX &&
            fetches[end - 1].listed.places < LARGE_PLACES && !fetches[end - 1].is_known)
            continue;
        TRY(submit((struct task){.walk = task->walk,
                                 .run = run_fetches,
                                 .directory = own->fh,
                                 .since = task->since,
                                 .count = end - first},
                   fetches + first));
        first = end;
    }
    return 0;
}

static int run_fetches(struct task *task)
{
    TRY(fetch_objects(task->walk->work, task->directory.size ? &task->directory : NULL,
                      task->fetches, task->count));
    for (const struct fetch *fetch = task->fetches; fetch < task->fetches + task->count; fetch++)
        if (fetch->is_done && fetch->listed.kind == LISTED_DIRECTORY)
            TRY(submit(
                (struct task){
                    .walk = task->walk, .run = run_listing, .since = task->since, .count = 1},
                fetch));
    return 0;
}

static int begin_at_root(struct walk *walk)
{
    struct work *work = walk->work;
    AUTO(nfs_call_free) struct nfs_call *call = nfs_call_new(work->settings->remote.client, 0);
    struct fetch root = {.listed.kind = LISTED_DIRECTORY};
    struct span stored = {0}, mode = {0};
    struct header header;

    if (!call)
        return -ENOMEM;
    nfs_putfh(call, &work->root);
    nfs_getxattr(call, KEY_LISTING LISTING_MODE, &mode);
    nfs_getxattr(call, KEY_HEADER, &stored);
    const int result = nfs_call_run(call);
    struct reader in = reader_of(mode);

    TRY(result == -ENODATA ? 0 : work_result(result));
    if (reader_u16(&in, &root.listed.mode) < 0 || root.listed.mode > LISTED_MODE_MAX)
        return SERVER_FAILED;
    if (listed_describe(stored, &root.listed, &header) < 0)
        return work_note(work, MIRROR_DAMAGED, &root.spot, "its header is lost or unreadable");
    TRY(names_take_root(work, &root));
    return submit((struct task){.walk = walk, .run = run_fetches, .since = work->since, .count = 1},
                  &root);
}

static int look_up(struct work *work, const struct way *way, struct nfs_fh *fh)
{
    *fh = work->root;
    for (size_t left = way->count; left;) {
        AUTO(nfs_call_free) struct nfs_call *call = nfs_call_new(work->settings->remote.client, 0);

        if (!call)
            return -ENOMEM;
        nfs_putfh(call, fh);
        while (left && nfs_call_added(call) < NFS_CALL_OPS_MAX / 2)
            nfs_lookup(call, way->steps[--left].name);
        nfs_getfh(call, fh);
        TRY(work_result(nfs_call_run(call)));
    }
    return 0;
}

static int find_way(struct mirror_folder *folder, struct object_key key, struct way *out)
{
    WITH_LOCK(&folder->lock);

    return index_find_way(folder->index, key, NEW_TREE, out);
}

/* What lies below it and has changed may have been passed over, so that is compared in full. */
static int run_retry(struct task *task)
{
    struct work *work = task->walk->work;
    SCOPED(way_clear) struct way way = {0};
    struct fetch *own = task->fetches;
    int result = find_way(work->folder, own->listed.key, &way);

    if (result == -ENOENT)
        return 0;
    TRY(result);
    result = look_up(work, &way, &own->fh);
    if (result != SERVER_DENIED && result != SERVER_FAILED)
        return result ?: run_listing(task);
    work->doubts = true;
    return -ECANCELED;
}

static int begin_retry(sqlite3_stmt *row, void *walk)
{
    struct fetch own = {.listed.kind = LISTED_DIRECTORY, .is_known = true};

    TRY(index_column(row, 0, &own.listed.key));
    return submit((struct task){.walk = walk, .run = run_retry, .is_shallow = true, .count = 1},
                  &own);
}

static int begin_retries(struct walk *walk)
{
    struct mirror_folder *folder = walk->work->folder;
    WITH_LOCK(&folder->lock);

    TRY(index_each(folder->index, "SELECT directory FROM retries", NULL, begin_retry, walk));
    return database_script(folder->index, "INSERT OR IGNORE INTO seen SELECT directory, digest, 0"
                                          " FROM retries JOIN objects ON key = directory");
}

static bool await_idle(struct walk *walk)
{
    WITH_LOCK(&walk->lock);

    if (walk->pending)
        (void)cond_wait_until(&walk->idle, &walk->lock, clock_now_ns() + TICK_NS);
    return !walk->pending;
}

static int run_pass(struct walk *walk, int (*begin)(struct walk *), void (*tick)(void *),
                    void *argument)
{
    const int result = begin(walk);

    if (result < 0)
        walk->work->failure = result;
    while (!await_idle(walk))
        tick(argument);
    return walk->work->failure ?: names_prune(walk->work);
}

int walk_snapshot(struct work *work, void (*tick)(void *), void *argument)
{
    struct walk walk = {work, .lock = PTHREAD_MUTEX_INITIALIZER, .idle = PTHREAD_COND_INITIALIZER};

    TRY(names_begin(work));
    TRY(pool_new(THREADS, &walk.pool));
    int result = run_pass(&walk, begin_at_root, tick, argument);

    if (result >= 0 && work->since)
        result = run_pass(&walk, begin_retries, tick, argument);
    pool_free(walk.pool);
    return result < 0 ? result : names_check(work);
}

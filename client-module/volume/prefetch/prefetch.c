/*
 * A header that gets no lease counts as recent for only actimeo, so what lies ahead is looked at
 * again while it waits. How far ahead follows the program's own pace, which bounds the waste.
 */
#include "client-module/volume/prefetch/prefetch.h"

#include "client-module/volume/offline/attempt.h"
#include "client-module/volume/prefetch/contents.h"
#include "client-module/volume/prefetch/preload.h"
#include "client-module/volume/read/strays.h"
#include "common/clock.h"
#include "common/pool.h"

#include <assert.h>
#include <sys/param.h>
#include <utlist.h>

enum {
    THREADS_MAX = 32,
    SPOTS_AHEAD_MAX = 512,
    SPOTS_BEHIND_MAX = 64,
    ANCESTORS_MAX = 16,
    DIRECTORIES_AHEAD_MAX = 256,
    ENTRIES_AHEAD_MAX = 8192,    /* in all of those */
    DIRECTORIES_OF_A_WALK = 4,   /* that it has come to as expected, in the last second */
    ENTRIES_UNENTERED_MAX = 512, /* in one of them */
    ENTRIES_MAX = 1024,          /* in a directory that the program is in */
    ENTRIES_OF_PARENT = 16,
    ENTRIES_PER_TOUCH = 4,
    OPENS_TO_READ_AHEAD = 3,
    CONTENTS_BYTES_PER_OPEN = 64 * 1024, /* in one directory, for each open of the last second */
    CONTENTS_BYTES_MAX = 8 * 1024 * 1024,
    WHOLE_ENTRIES_PER_TOUCH = 24, /* a directory this small is fetched whatever the order of use */
};

/* Events in about the last second. */
struct pace {
    int64_t start_ns;
    unsigned now, before;
};

/* A directory that the program has been in, or is expected in. */
struct folder {
    uint8_t id[OBJECT_ID_BYTES];
    unsigned depth;
    bool entered;
    bool expanded; /* its subdirectories have folders */
    bool busy;
    bool has_contents;
    int64_t warmed_ns;
    int64_t climbed_ns;
    size_t entries; /* as many as were last found */
    uint64_t cursor;
    struct pace touches;
    struct folder *prev, *next;
};

struct prefetch {
    struct pool *pool;

    pthread_mutex_t lock;  /* guards what follows, and comes before the volume's */
    struct folder *ahead;  /* depth first; a folder's subtree follows it */
    struct folder *behind; /* the latest first */
    struct pace directories;
    struct pace opens;
    int64_t active_ns;
    unsigned jobs;
};

struct request {
    struct job job;
    struct object *directory; /* held */
    uint64_t position;
    size_t count;
    size_t contents_bytes;
};

static unsigned pace_add(struct pace *pace, unsigned events)
{
    int64_t now_ns = clock_now_ns();

    if (now_ns - pace->start_ns > NS_PER_S)
        *pace = (struct pace){now_ns, 0, now_ns - pace->start_ns > 2 * NS_PER_S ? 0 : pace->now};
    pace->now += events;
    return MAX(pace->now, pace->before);
}

static struct folder *find_in(struct folder *list, const uint8_t *id)
{
    while (list && memcmp(list->id, id, OBJECT_ID_BYTES) != 0)
        list = list->next;
    return list;
}

static struct folder *find(struct prefetch *prefetch, const uint8_t *id)
{
    struct folder *folder = find_in(prefetch->behind, id);

    return folder ? folder : find_in(prefetch->ahead, id);
}

static struct folder *folder_new(const uint8_t *id)
{
    struct folder *folder = calloc(1, sizeof *folder);

    if (folder)
        memcpy(folder->id, id, OBJECT_ID_BYTES);
    return folder;
}

static void cut_list(struct folder **list, size_t length)
{
    struct folder *folder;
    struct folder *next;
    size_t count = 0;

    DL_FOREACH_SAFE (*list, folder, next) {
        if (++count > length) {
            DL_DELETE(*list, folder);
            free(folder);
        }
    }
}

static void expand(struct prefetch *prefetch, struct folder *folder,
                   const struct dir_entry *entries, size_t count)
{
    struct folder *after = folder->entered ? NULL : folder;

    folder->expanded = true;
    for (const struct dir_entry *entry = entries; entry < entries + count; entry++) {
        struct folder *child = S_ISDIR(entry->type) && !find_in(prefetch->ahead, entry->id)
                                   ? folder_new(entry->id)
                                   : NULL;

        if (!child)
            continue;
        child->depth = folder->depth + 1;
        DL_APPEND_ELEM(prefetch->ahead, after, child); /* after NULL is at the front */
        after = child;
    }
    cut_list(&prefetch->ahead, SPOTS_AHEAD_MAX);
}

/* One round trip, or two if the entries were not at hand or have changed. */
static size_t fetch_ahead(const struct request *request, struct dir_entry *entries)
{
    struct volume *volume = request->directory->volume;
    int64_t since_ns = volume_since(volume, STORE_AGE_RECENT) + volume->actimeo_ns / 2;
    SCOPED(view_close) struct view view = view_of(request->directory);
    SCOPED(sweep_close) struct sweep sweep = {0};
    size_t count = 0;

    if (!view.version || view.version->meta.stat.st_nlink == 0)
        return 0;
    for (unsigned round = 0; round < 2; round++) {
        struct want all = {WANT_BLOCKS, 0, MIN(view.version->blocks, SMALL_DIRECTORY_BLOCKS)};
        bool whole = request->count && view.version->blocks <= SMALL_DIRECTORY_BLOCKS;
        struct preload preload = {.wish = preload_wish(volume)};
        int result;

        count = directory_gather(&view, request->position, entries, request->count);
        preload_start(&preload, &view, entries, count, since_ns);
        if (whole && round == 0)
            sweep_start(&sweep, view.object);
        result = fetch_current_ahead(&view, since_ns, &all, whole);
        preload_finish(&preload);
        if (result < 0)
            return 0;
    }
    sweep_finish(&sweep, &view);
    return count;
}

static void advance(struct volume *volume);

/* Its subdirectories need not wait for the contents of its files. */
static void note_entries(struct volume *volume, const struct request *request,
                         const struct dir_entry *entries, size_t count)
{
    WITH_LOCK(&volume->prefetch->lock);
    struct folder *folder = find(volume->prefetch, request->directory->id);

    if (folder)
        folder->entries = count;
    if (folder && !folder->expanded && count)
        expand(volume->prefetch, folder, entries, count);
    advance(volume);
}

static void run_request(struct job *job)
{
    AUTO_FREE struct request *request = (struct request *)job;
    AUTO_FREE struct dir_entry *entries = malloc((request->count + 1) * sizeof *entries);
    struct volume *volume = request->directory->volume;
    struct prefetch *prefetch = volume->prefetch;
    NFS_PATIENCE(pins_patience(volume)); /* not to hold up a lock */
    size_t count = entries ? fetch_ahead(request, entries) : 0;

    note_entries(volume, request, entries, count);
    contents_fetch(volume, entries, count, request->contents_bytes);
    WITH_LOCK(&prefetch->lock);
    struct folder *folder = find(prefetch, request->directory->id);

    object_release(request->directory);
    if (folder)
        folder->busy = false;
    prefetch->jobs--;
    advance(volume);
}

/* Has the directory's header confirmed, and those of `count` children from the position on. */
static void start(struct volume *volume, struct folder *folder, uint64_t position, size_t count)
{
    struct prefetch *prefetch = volume->prefetch;
    int64_t now_ns = clock_now_ns();
    struct object *directory;
    struct request *request;
    const size_t opens = pace_add(&prefetch->opens, 0);
    const bool reads = count && opens >= OPENS_TO_READ_AHEAD;

    if (folder->busy || prefetch->jobs == THREADS_MAX ||
        (folder->warmed_ns && now_ns - folder->warmed_ns < volume->actimeo_ns / 4 &&
         (folder->has_contents || !reads)))
        return;
    directory = object_find(volume, folder->id);
    request = directory ? malloc(sizeof *request) : NULL;
    if (!request) {
        if (directory)
            object_release(directory);
        return;
    }
    *request =
        (struct request){{.run = run_request},
                         directory,
                         position,
                         count,
                         reads ? MIN(opens * CONTENTS_BYTES_PER_OPEN, CONTENTS_BYTES_MAX) : 0};
    folder->has_contents = reads;
    folder->busy = true;
    folder->warmed_ns = now_ns;
    prefetch->jobs++;
    pool_submit(prefetch->pool, &request->job);
}

static void advance(struct volume *volume)
{
    struct prefetch *prefetch = volume->prefetch;
    unsigned window = MIN(8 * pace_add(&prefetch->directories, 0), DIRECTORIES_AHEAD_MAX);
    size_t entries = 0;

    if (clock_now_ns() - prefetch->active_ns > NS_PER_S / 2)
        return;
    for (struct folder *folder = prefetch->ahead; folder && window && entries < ENTRIES_AHEAD_MAX;
         folder = folder->next, window--) {
        start(volume, folder, 0, ENTRIES_UNENTERED_MAX);
        entries += folder->entries;
    }
}

/* The program has come to a folder that was expected, so what lies below that comes next. */
static void arrive(struct prefetch *prefetch, struct folder *folder)
{
    struct folder *below = folder->next;
    struct folder *after = NULL;

    DL_DELETE(prefetch->ahead, folder);
    for (struct folder *next; below && below->depth > folder->depth; below = next) {
        next = below->next;
        assert(prefetch->ahead && (below != prefetch->ahead || next || below->prev == below));
        DL_DELETE(prefetch->ahead, below);
        DL_APPEND_ELEM(prefetch->ahead, after, below);
        after = below;
    }
    pace_add(&prefetch->directories, 1);
}

/* Puts the directory first of those behind. NULL if out of memory. */
static struct folder *enter(struct prefetch *prefetch, const uint8_t *id)
{
    struct folder *expected = find_in(prefetch->ahead, id);
    struct folder *folder = find_in(prefetch->behind, id);

    if (folder)
        DL_DELETE(prefetch->behind, folder);
    if (expected) {
        arrive(prefetch, expected);
        free(folder);
        folder = expected;
    }
    folder = folder ? folder : folder_new(id);
    if (!folder)
        return NULL;
    folder->entered = true;
    DL_PREPEND(prefetch->behind, folder);
    cut_list(&prefetch->behind, SPOTS_BEHIND_MAX);
    prefetch->active_ns = clock_now_ns();
    return folder;
}

/* As they were last looked up, the nearest first. */
static size_t find_ancestors(struct object *directory, uint8_t (*ids)[OBJECT_ID_BYTES])
{
    struct volume *volume = directory->volume;
    size_t count = 0;
    WITH_LOCK(&volume->lock);

    while (directory && count < ANCESTORS_MAX && &directory->base != volume->store.root) {
        memcpy(ids[count], directory->parent_id, OBJECT_ID_BYTES);
        HASH_FIND(hh, volume->objects, ids[count], OBJECT_ID_BYTES, directory);
        count += directory != NULL;
    }
    return count;
}

/* Keeps the path to a directory recent, and what follows it in its parent. */
static void climb(struct object *directory, struct folder *folder)
{
    struct volume *volume = directory->volume;
    struct prefetch *prefetch = volume->prefetch;
    uint8_t ids[ANCESTORS_MAX][OBJECT_ID_BYTES];
    size_t count;

    if (clock_now_ns() - folder->climbed_ns < volume->actimeo_ns / 8)
        return;
    folder->climbed_ns = clock_now_ns();
    count = find_ancestors(directory, ids);
    for (size_t i = 0; i < count; i++) {
        struct folder *above = find_in(prefetch->behind, ids[i]);

        if (above)
            DL_DELETE(prefetch->behind, above);
        above = above ? above : folder_new(ids[i]);
        if (!above)
            return;
        above->entered = true;
        DL_PREPEND(prefetch->behind, above);
        start(volume, above, above->cursor, above->expanded && i < 2 ? ENTRIES_OF_PARENT : 0);
    }
}

/* From a near server, what has no lease would mostly be fetched twice. */
static bool is_worth_it(const struct volume *volume)
{
    return volume->actimeo_ns && !volume->has_no_prefetch && !offline_is_on() &&
           (!volume_is_near(volume) || volume->leases.is_on || volume->snapshot);
}

void prefetch_entered(struct object *directory)
{
    struct prefetch *prefetch = directory->volume->prefetch;

    if (!is_worth_it(directory->volume))
        return;
    WITH_LOCK(&prefetch->lock);
    struct folder *folder = enter(prefetch, directory->id);

    if (folder)
        folder->cursor = 0;
    advance(directory->volume);
}

void prefetch_listed(struct view *view)
{
    struct volume *volume = view->object->volume;
    struct prefetch *prefetch = volume->prefetch;
    AUTO_FREE struct dir_entry *entries = NULL;
    size_t count;

    if (!is_worth_it(volume) || view->version->meta.stat.st_nlink <= 2)
        return;
    entries = malloc(ENTRIES_MAX * sizeof *entries);
    count = entries ? directory_gather(view, 0, entries, ENTRIES_MAX) : 0;
    WITH_LOCK(&prefetch->lock);
    struct folder *folder = find_in(prefetch->behind, view->object->id);

    if (folder)
        expand(prefetch, folder, entries, count);
    advance(volume);
}

void prefetch_touched(struct object *directory, uint64_t position)
{
    struct volume *volume = directory->volume;

    if (!is_worth_it(volume))
        return;
    AUTO(version_release) struct version *version = object_version(directory, INT64_MIN);
    WITH_LOCK(&volume->prefetch->lock);
    struct folder *folder = enter(volume->prefetch, directory->id);
    size_t touches;

    if (!folder || !version)
        return;
    touches = pace_add(&folder->touches, position != folder->cursor);
    folder->cursor = position;
    if (touches > 1 || (!folder->expanded &&
                        pace_add(&volume->prefetch->directories, 0) >= DIRECTORIES_OF_A_WALK)) {
        size_t size = version->meta.stat.st_size;

        if (size <=
            MIN(MAX(touches, pace_add(&volume->prefetch->directories, 0)) * WHOLE_ENTRIES_PER_TOUCH,
                ENTRIES_MAX))
            start(volume, folder, 0, size);
        else
            start(volume, folder, position + 1, MIN(touches * ENTRIES_PER_TOUCH, ENTRIES_MAX));
        climb(directory, folder);
    }
    advance(volume);
}

/* Returns whether the file's contents have been asked for already. */
static bool find_place(struct object *file, uint8_t directory[OBJECT_ID_BYTES], uint64_t *position)
{
    WITH_LOCK(&file->volume->lock);

    memcpy(directory, file->parent_id, OBJECT_ID_BYTES);
    *position = file->position;
    return file->fetched_edits == file->outside_edits;
}

void prefetch_opened(struct object *file)
{
    struct volume *volume = file->volume;
    uint8_t id[OBJECT_ID_BYTES];
    uint64_t position;

    if (!is_worth_it(volume))
        return;
    const bool is_at_hand = find_place(file, id, &position);
    WITH_LOCK(&volume->prefetch->lock);
    struct folder *folder = enter(volume->prefetch, id);

    pace_add(&volume->prefetch->opens, 1);
    if (!folder)
        return;
    folder->has_contents &= is_at_hand;
    start(volume, folder, folder->entries < ENTRIES_MAX ? 0 : position, ENTRIES_MAX);
    advance(volume);
}

void prefetch_added(struct object *directory)
{
    struct prefetch *prefetch = directory->volume->prefetch;

    pthread_mutex_lock(&directory->volume->lock);
    directory->volume->burst.removals = 0;
    pthread_mutex_unlock(&directory->volume->lock);
    if (!is_worth_it(directory->volume))
        return;
    WITH_LOCK(&prefetch->lock);
    struct folder *folder = enter(prefetch, directory->id);

    if (folder)
        climb(directory, folder);
}

int prefetch_new(struct prefetch **out)
{
    AUTO_FREE struct prefetch *prefetch = calloc(1, sizeof *prefetch);

    if (!prefetch)
        return -ENOMEM;
    pthread_mutex_init(&prefetch->lock, NULL);
    TRY(pool_new(THREADS_MAX, &prefetch->pool));
    *out = TAKE(prefetch);
    return 0;
}

void prefetch_rest(struct prefetch *prefetch)
{
    pthread_mutex_lock(&prefetch->lock);
    cut_list(&prefetch->ahead, 0);
    cut_list(&prefetch->behind, 0);
    pthread_mutex_unlock(&prefetch->lock);
    pool_rest(prefetch->pool);
}

void prefetch_free(struct prefetch *prefetch)
{
    prefetch_rest(prefetch);
    pool_free(prefetch->pool);
    free(prefetch);
}

/*
 * Headers count as recent for only actimeo, so what lies ahead is fetched just in time, and again
 * while it waits. How far ahead follows the program's own pace, which bounds the waste.
 */
#include "client-module/volume/walk.h"

#include "client-module/volume/preload.h"
#include "client-module/volume/strays.h"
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
    DIRECTORIES_AHEAD_MAX = 64,
    ENTRIES_AHEAD_MAX = 2048,    /* in all of those */
    ENTRIES_UNENTERED_MAX = 128, /* in one of them */
    ENTRIES_MAX = 1024,          /* in a directory that the program is in */
    ENTRIES_OF_PARENT = 16,
    ENTRIES_PER_TOUCH = 4,
    WHOLE_ENTRIES_PER_TOUCH = 24, /* a directory this small is fetched whatever the order of use */
};

/* Events in about the last second. */
struct pace {
    int64_t start_ns;
    unsigned now, before;
};

/* A directory that the program has been in, or is expected in. */
struct spot {
    uint8_t id[OBJECT_ID_BYTES];
    unsigned depth;
    bool entered;
    bool expanded; /* its subdirectories have spots */
    bool busy;
    int64_t warmed_ns;
    int64_t climbed_ns;
    size_t entries; /* as many as were last found */
    uint64_t cursor;
    struct pace touches;
    struct spot *prev, *next;
};

struct walk {
    struct pool *pool;

    pthread_mutex_t lock; /* guards what follows, and comes before the volume's */
    struct spot *ahead;   /* depth first; a spot's subtree follows it */
    struct spot *behind;  /* the latest first */
    struct pace directories;
    int64_t active_ns;
    unsigned jobs;
};

struct warming {
    struct job job;
    struct object *directory; /* held */
    uint64_t position;
    size_t count;
};

static unsigned pace_add(struct pace *pace, unsigned events)
{
    int64_t now_ns = clock_now_ns();

    if (now_ns - pace->start_ns > NS_PER_S)
        *pace = (struct pace){now_ns, 0, now_ns - pace->start_ns > 2 * NS_PER_S ? 0 : pace->now};
    pace->now += events;
    return MAX(pace->now, pace->before);
}

static struct spot *find_in(struct spot *list, const uint8_t *id)
{
    while (list && memcmp(list->id, id, OBJECT_ID_BYTES) != 0)
        list = list->next;
    return list;
}

static struct spot *find(struct walk *walk, const uint8_t *id)
{
    struct spot *spot = find_in(walk->behind, id);

    return spot ? spot : find_in(walk->ahead, id);
}

static struct spot *spot_new(const uint8_t *id)
{
    struct spot *spot = calloc(1, sizeof *spot);

    if (spot)
        memcpy(spot->id, id, OBJECT_ID_BYTES);
    return spot;
}

static void cut_list(struct spot **list, size_t length)
{
    struct spot *spot;
    struct spot *next;
    size_t count = 0;

    DL_FOREACH_SAFE (*list, spot, next) {
        if (++count > length) {
            DL_DELETE(*list, spot);
            free(spot);
        }
    }
}

static void expand(struct walk *walk, struct spot *spot, const struct dir_entry *entries,
                   size_t count)
{
    struct spot *after = spot->entered ? NULL : spot;

    spot->expanded = true;
    for (const struct dir_entry *entry = entries; entry < entries + count; entry++) {
        struct spot *child =
            S_ISDIR(entry->type) && !find_in(walk->ahead, entry->id) ? spot_new(entry->id) : NULL;

        if (!child)
            continue;
        child->depth = spot->depth + 1;
        DL_APPEND_ELEM(walk->ahead, after, child); /* after NULL is at the front */
        after = child;
    }
    cut_list(&walk->ahead, SPOTS_AHEAD_MAX);
}

/* One round trip, or two if the entries were not at hand or have changed. */
static size_t warm(const struct warming *warming, struct dir_entry *entries)
{
    struct volume *volume = warming->directory->volume;
    int64_t since_ns = volume_since(volume, STORE_AGE_RECENT) + volume->actimeo_ns / 2;
    SCOPED(view_close) struct view view = view_of(warming->directory);
    SCOPED(sweep_close) struct sweep sweep = {0};
    size_t count = 0;

    if (!view.version || view.version->meta.stat.st_nlink == 0)
        return 0;
    for (unsigned round = 0; round < 2; round++) {
        struct want all = {WANT_BLOCKS, 0, MIN(view.version->blocks, SMALL_DIRECTORY_BLOCKS)};
        bool whole = warming->count && view.version->blocks <= SMALL_DIRECTORY_BLOCKS;
        struct preload preload = {0};
        int result;

        count = directory_gather(&view, warming->position, entries, warming->count);
        preload_start(&preload, &view, entries, count, since_ns);
        if (whole && round == 0)
            sweep_start(&sweep, view.object);
        result = fetch_current(&view, since_ns, &all, whole);
        preload_finish(&preload);
        if (result < 0)
            return 0;
    }
    sweep_finish(&sweep, &view);
    return count;
}

static void advance(struct volume *volume);

static void run_warming(struct job *job)
{
    AUTO_FREE struct warming *warming = (struct warming *)job;
    AUTO_FREE struct dir_entry *entries = malloc((warming->count + 1) * sizeof *entries);
    struct volume *volume = warming->directory->volume;
    struct walk *walk = volume->walk;
    size_t count = entries ? warm(warming, entries) : 0;
    WITH_LOCK(&walk->lock);
    struct spot *spot = find(walk, warming->directory->id);

    object_release(warming->directory);
    if (spot) {
        spot->busy = false;
        spot->entries = count;
    }
    if (spot && !spot->expanded && count)
        expand(walk, spot, entries, count);
    walk->jobs--;
    advance(volume);
}

/* Has the directory's header confirmed, and those of `count` children from the position on. */
static void start(struct volume *volume, struct spot *spot, uint64_t position, size_t count)
{
    struct walk *walk = volume->walk;
    int64_t now_ns = clock_now_ns();
    struct object *directory;
    struct warming *warming;

    if (spot->busy || walk->jobs == THREADS_MAX ||
        (spot->warmed_ns && now_ns - spot->warmed_ns < volume->actimeo_ns / 4))
        return;
    directory = object_find(volume, spot->id);
    warming = directory ? malloc(sizeof *warming) : NULL;
    if (!warming) {
        if (directory)
            object_release(directory);
        return;
    }
    *warming = (struct warming){{.run = run_warming}, directory, position, count};
    spot->busy = true;
    spot->warmed_ns = now_ns;
    walk->jobs++;
    pool_submit(walk->pool, &warming->job);
}

static void advance(struct volume *volume)
{
    struct walk *walk = volume->walk;
    unsigned window = MIN(2 * pace_add(&walk->directories, 0), DIRECTORIES_AHEAD_MAX);
    size_t entries = 0;

    if (clock_now_ns() - walk->active_ns > NS_PER_S / 2)
        return;
    for (struct spot *spot = walk->ahead; spot && window && entries < ENTRIES_AHEAD_MAX;
         spot = spot->next, window--) {
        start(volume, spot, 0, ENTRIES_UNENTERED_MAX);
        entries += spot->entries;
    }
}

/* The program has come to a spot that was expected, so what lies below that comes next. */
static void arrive(struct walk *walk, struct spot *spot)
{
    struct spot *below = spot->next;
    struct spot *after = NULL;

    DL_DELETE(walk->ahead, spot);
    for (struct spot *next; below && below->depth > spot->depth; below = next) {
        next = below->next;
        assert(walk->ahead && (below != walk->ahead || next || below->prev == below));
        DL_DELETE(walk->ahead, below);
        DL_APPEND_ELEM(walk->ahead, after, below);
        after = below;
    }
    pace_add(&walk->directories, 1);
}

/* Puts the directory first of those behind. NULL if out of memory. */
static struct spot *enter(struct walk *walk, const uint8_t *id)
{
    struct spot *expected = find_in(walk->ahead, id);
    struct spot *spot = find_in(walk->behind, id);

    if (spot)
        DL_DELETE(walk->behind, spot);
    if (expected) {
        arrive(walk, expected);
        free(spot);
        spot = expected;
    }
    spot = spot ? spot : spot_new(id);
    if (!spot)
        return NULL;
    spot->entered = true;
    DL_PREPEND(walk->behind, spot);
    cut_list(&walk->behind, SPOTS_BEHIND_MAX);
    walk->active_ns = clock_now_ns();
    return spot;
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
static void climb(struct object *directory, struct spot *spot)
{
    struct volume *volume = directory->volume;
    struct walk *walk = volume->walk;
    uint8_t ids[ANCESTORS_MAX][OBJECT_ID_BYTES];
    size_t count;

    if (clock_now_ns() - spot->climbed_ns < volume->actimeo_ns / 8)
        return;
    spot->climbed_ns = clock_now_ns();
    count = find_ancestors(directory, ids);
    for (size_t i = 0; i < count; i++) {
        struct spot *above = find_in(walk->behind, ids[i]);

        if (above)
            DL_DELETE(walk->behind, above);
        above = above ? above : spot_new(ids[i]);
        if (!above)
            return;
        above->entered = true;
        DL_PREPEND(walk->behind, above);
        start(volume, above, above->cursor, above->expanded && i < 2 ? ENTRIES_OF_PARENT : 0);
    }
}

static bool is_worth_it(const struct volume *volume)
{
    return volume->actimeo_ns && !volume_is_near(volume);
}

void walk_entered(struct object *directory)
{
    struct walk *walk = directory->volume->walk;

    if (!is_worth_it(directory->volume))
        return;
    WITH_LOCK(&walk->lock);
    struct spot *spot = enter(walk, directory->id);

    if (spot)
        spot->cursor = 0;
    advance(directory->volume);
}

void walk_listed(struct view *view)
{
    struct volume *volume = view->object->volume;
    struct walk *walk = volume->walk;
    AUTO_FREE struct dir_entry *entries = NULL;
    size_t count;

    if (!is_worth_it(volume) || view->version->meta.stat.st_nlink <= 2)
        return;
    entries = malloc(ENTRIES_MAX * sizeof *entries);
    count = entries ? directory_gather(view, 0, entries, ENTRIES_MAX) : 0;
    WITH_LOCK(&walk->lock);
    struct spot *spot = find_in(walk->behind, view->object->id);

    if (spot)
        expand(walk, spot, entries, count);
    advance(volume);
}

void walk_touched(struct object *directory, uint64_t position)
{
    struct volume *volume = directory->volume;

    if (!is_worth_it(volume))
        return;
    AUTO(version_release) struct version *version = object_version(directory, INT64_MIN);
    WITH_LOCK(&volume->walk->lock);
    struct spot *spot = enter(volume->walk, directory->id);
    size_t touches;

    if (!spot || !version)
        return;
    touches = pace_add(&spot->touches, position != spot->cursor);
    spot->cursor = position;
    if (touches > 1) {
        size_t size = version->meta.stat.st_size;

        if (size <= MIN(touches * WHOLE_ENTRIES_PER_TOUCH, ENTRIES_MAX))
            start(volume, spot, 0, size);
        else
            start(volume, spot, position + 1, MIN(touches * ENTRIES_PER_TOUCH, ENTRIES_MAX));
        climb(directory, spot);
    }
    advance(volume);
}

void walk_added(struct object *directory)
{
    struct walk *walk = directory->volume->walk;

    if (!is_worth_it(directory->volume))
        return;
    WITH_LOCK(&walk->lock);
    struct spot *spot = enter(walk, directory->id);

    if (spot)
        climb(directory, spot);
}

int walk_new(struct walk **out)
{
    AUTO_FREE struct walk *walk = calloc(1, sizeof *walk);

    if (!walk)
        return -ENOMEM;
    pthread_mutex_init(&walk->lock, NULL);
    TRY(pool_new(THREADS_MAX, &walk->pool));
    *out = TAKE(walk);
    return 0;
}

void walk_rest(struct walk *walk)
{
    pthread_mutex_lock(&walk->lock);
    cut_list(&walk->ahead, 0);
    cut_list(&walk->behind, 0);
    pthread_mutex_unlock(&walk->lock);
    pool_rest(walk->pool);
}

void walk_free(struct walk *walk)
{
    walk_rest(walk);
    pool_free(walk->pool);
    free(walk);
}

#include "client-module/volume/offline/local.h"

#include "client-module/volume/behind/backlog.h"
#include "client-module/volume/cached/supply.h"
#include "client-module/volume/offline/attempt.h"
#include "client-module/volume/read/fetch.h"
#include "common/clock.h"
#include "object/directory.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    ENTRIES_AT_ONCE = 256,
    DEPTH_MAX = PATH_MAX / 2,
};

int offline_catch_up(struct view *view)
{
    const bool is_passage = pins_reach(view->object, NULL) == PIN_ON_THE_WAY;

    backlog_await_drafts(view->object->volume);
    AUTO(object_release)
    struct object *object =
        (is_passage ? cached_find_passage : cached_find)(view->object->volume, view->object->id);
    AUTO(version_release)
    struct version *latest = object ? object_version(object, INT64_MIN) : NULL;

    if (!latest || (view->version && version_equal(latest, view->version)))
        return OFFLINE_MISS;
    view_set_version(view, latest);
    return 0;
}

/* Only the server knows the caller's groups. */
bool offline_allows(const struct object *object, const struct version *version, int wanted)
{
    const struct volume *volume = object->volume;
    const mode_t mode = version->meta.stat.st_mode;
    const int granted = (int)(mode & S_IRWXO) | (standing_edits(volume, mode) ? W_OK : 0);

    if ((wanted & W_OK) && volume->standing.role < ROLE_MEMBER)
        return false;
    return object->mine || !(wanted & ~granted);
}

static int check_access(struct view *view, int wanted)
{
    TRY(fetch_current(view, INT64_MIN, NULL, 0));
    WITH_LOCK(&view->object->volume->lock);

    return offline_allows(view->object, view->version, wanted) ? 0 : -EACCES;
}

int offline_access(struct object *object, int wanted)
{
    SCOPED(view_close) struct view view = view_of(object);

    return check_access(&view, wanted);
}

int offline_open(struct object *object, struct store_open *open)
{
    SCOPED(view_close) struct view view = view_of(object);

    TRY(check_access(&view, open_access(open)));
    if (!cached_may_hold(view.version) || cached_is_closed(object))
        return -EACCES;
    WITH_LOCK(&object->volume->lock);

    open_made(open, object);
    return 0;
}

static int recover_name(struct object *object, struct object *parent)
{
    SCOPED(view_close) struct view view = view_of(parent);
    AUTO_FREE struct dir_entry *entries = malloc(ENTRIES_AT_ONCE * sizeof *entries);
    size_t count = ENTRIES_AT_ONCE;

    TRY(entries ? fetch_current(&view, INT64_MIN, NULL, 0) : -ENOMEM);
    cached_supply(&view, (struct want){WANT_BLOCKS, 0, view.version->blocks});
    for (uint64_t from = 0; count == ENTRIES_AT_ONCE;
         from = entries[ENTRIES_AT_ONCE - 1].position) {
        count = directory_gather(&view, from, entries, ENTRIES_AT_ONCE);
        for (size_t i = 0; i < count; i++)
            if (memcmp(entries[i].id, object->id, OBJECT_ID_BYTES) == 0)
                object_set_name(object, parent, &(struct dir_name){.text = entries[i].name});
        if (count < ENTRIES_AT_ONCE)
            break;
    }
    return 0;
}

static bool has_name(struct object *object)
{
    WITH_LOCK(&object->volume->lock);

    return object->name;
}

/* A reference to the known directory that follows this one, which may be NULL. */
static struct object *next_directory(struct volume *volume, struct object *after)
{
    WITH_LOCK(&volume->lock);
    struct object *next = after ? after->hh.next : volume->objects;

    while (next && !next->is_directory)
        next = next->hh.next;
    if (next)
        next->references++;
    return next;
}

/* The kernel uses no name whose directory it has not looked up. */
static void recover_other_name(struct object *file)
{
    AUTO(object_release) struct object *at = next_directory(file->volume, NULL);

    while (at && !has_name(file)) {
        AUTO(object_release) struct object *directory = at;

        (void)recover_name(file, directory);
        at = next_directory(file->volume, directory);
    }
}

void offline_recover_path(struct object *object)
{
    SCOPED(attempt_leave) struct attempt attempt = {.volume = object->volume};
    AUTO(object_release) struct object *at = object_find(object->volume, object->id);
    char name[NAME_MAX + 1];

    if (clock_now_ns() < object->recovers_from_ns)
        return;
    attempt_enter_offline(&attempt);
    for (unsigned depth = 0; at && depth < DEPTH_MAX; depth++) {
        AUTO(object_release) struct object *child = at;

        AUTO(object_release) struct object *parent = object_parent(child, name);

        if (parent && !*name)
            (void)recover_name(child, parent);
        if (!child->is_directory)
            recover_other_name(child);
        at = object_parent(child, name);
    }
    if (pins_reach(object, NULL) == PIN_UNKNOWN)
        object->recovers_from_ns = clock_now_ns() + NS_PER_S;
}

#include "cli/ledger/survey.h"

#include <stdio.h>
#include <string.h>
#include <utlist.h>

/* Each is held and marked to the end, so that a server cannot lead the survey in a circle. */
struct folder {
    struct store_object *object;
    char *path; /* empty for the root */
    struct folder *prev, *next;
};

struct tour {
    struct store *store;
    struct survey *survey;
    struct folder *folders;
};

static void tour_close(struct tour *tour)
{
    for (struct folder *next, *folder = tour->folders; folder; folder = next) {
        next = folder->next;
        folder->object->user = NULL;
        tour->store->ops->release(tour->store, folder->object);
        free(folder->path);
        free(folder);
    }
}

static int meet(struct tour *tour, struct store_object *object, bool is_directory, const char *path)
{
    struct folder *folder;

    if (object->user)
        return 0;
    TRY(tour->survey->visit(tour->survey->context, *path ? path : "/", object));
    if (!is_directory)
        return 0;
    folder = object->user = calloc(1, sizeof *folder);
    if (!folder)
        return -ENOMEM;
    tour->store->ops->hold(tour->store, object);
    folder->object = object;
    folder->path = strdup(path);
    DL_APPEND(tour->folders, folder);
    return folder->path ? 0 : -ENOMEM;
}

/* Keeps going past what concerns one path alone. A failed call could hide what has gone back. */
static int tolerate(struct tour *tour, int result)
{
    if (result == STORE_DAMAGED || result == -EACCES || result == -EPERM) {
        tour->survey->skipped++;
        return 0;
    }
    return result == -ENOENT || result == -ESTALE ? 0 : result;
}

static int meet_child(struct tour *tour, const struct folder *parent, const char *name)
{
    struct store *store = tour->store;
    AUTO_FREE char *path = NULL;
    struct store_found found;
    int result = -ENOMEM;

    TRY(store->ops->lookup(store, parent->object, name, STORE_AGE_RECENT, &found));
    if (asprintf(&path, "%s/%s", parent->path, name) < 0)
        path = NULL;
    else
        result = meet(tour, found.object, S_ISDIR(found.attr.stat.st_mode), path);
    store->ops->release(store, found.object);
    return result;
}

static int meet_children(struct tour *tour, const struct folder *folder)
{
    struct store *store = tour->store;

    for (uint64_t cookie = 0;;) {
        SCOPED(store_listing_clear) struct store_listing listing = {0};

        TRY(store->ops->list(store, folder->object, cookie, &listing));
        store->ops->preload(store, folder->object, listing.entries, listing.count);
        for (size_t i = 0; i < listing.count; i++) {
            TRY(tolerate(tour, meet_child(tour, folder, listing.entries[i].name)));
            cookie = listing.entries[i].cookie;
        }
        if (listing.at_end || tour->survey->is_done)
            return 0;
    }
}

int survey_volume(struct store *store, struct survey *survey, struct fault *fault)
{
    SCOPED(tour_close) struct tour tour = {store, survey, NULL};
    int result = meet(&tour, store->root, true, "");

    for (const struct folder *folder = tour.folders; folder && result == 0 && !survey->is_done;
         folder = folder->next)
        result = tolerate(&tour, meet_children(&tour, folder));
    if (result == -ETIMEDOUT)
        return FAIL(fault, FAULT_UNREACHABLE,
                    "the server stopped answering; check the network and try again");
    if (result < 0 && fault->kind == FAULT_NONE)
        return FAIL(fault, FAULT_OTHER, "cannot go through the volume: %s; see the server's log",
                    strerror(-result));
    return result;
}

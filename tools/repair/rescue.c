#include "tools/repair/rescue.h"

#include "common/files.h"
#include "common/text.h"
#include "tools/repair/salvage.h"

#include <sys/param.h>
#include <time.h>

#define UNFINISHED_PREFIX "rtnfs-unfinished-"

enum {
    NAME_TRIES = 9999,
    STEM_BYTES_MAX = NAME_MAX - sizeof "~9999",
};

enum use {
    FOR_EVERYONE,
    FOR_HOME,
    FOR_PATH,
};

char *path_join(const char *folder, const char *name)
{
    char *path;

    return asprintf(&path, "%s/%s", folder, name) < 0 ? NULL : path;
}

void destination_clear(struct destination *destination)
{
    if (destination->directory)
        object_release(destination->directory);
    free(destination->path);
    *destination = (struct destination){0};
}

static int destination_at(struct object *directory, const char *path, struct destination *out)
{
    out->path = strdup(path);
    if (!out->path)
        return -ENOMEM;
    object_hold(directory);
    out->directory = directory;
    return 0;
}

static int destination_extend(struct destination *destination)
{
    char *path = path_join(destination->path, destination->name);

    if (!path)
        return -ENOMEM;
    free(destination->path);
    destination->path = path;
    return 0;
}

/* Tries NAME, NAME~2 and so on, while claim gives -EEXIST. The path gains the one that it took. */
static int claim_name(struct destination *destination, const char *name,
                      int (*claim)(struct destination *, void *), void *argument)
{
    int result = -EEXIST;

    for (unsigned number = 1; result == -EEXIST && number <= NAME_TRIES; number++) {
        TRY(number == 1 ? text_format(destination->name, sizeof destination->name, "%s", name)
                        : text_format(destination->name, sizeof destination->name, "%.*s~%u",
                                      STEM_BYTES_MAX, name, number));
        result = claim(destination, argument);
    }
    return result < 0 ? result : destination_extend(destination);
}

/* Somebody else may have made the name first, and must not see what is put there. */
static bool suits(const struct store_attr *attr, enum use use)
{
    return S_ISDIR(attr->stat.st_mode) && (use == FOR_EVERYONE || attr->mine) &&
           (use != FOR_HOME || !(attr->stat.st_mode & (S_IRWXG | S_IRWXO)));
}

static int step_into(struct destination *destination, void *argument)
{
    const enum use use = *(enum use *)argument;
    struct store *store = &destination->directory->volume->store;
    struct store_new what =
        stored_new(S_IFDIR | (use == FOR_EVERYONE ? S_ISVTX | ACCESSPERMS : S_IRWXU));
    struct store_found found;
    int result = store->ops->lookup(store, &destination->directory->base, destination->name,
                                    STORE_AGE_NOW, &found);

    if (result == STORE_DAMAGED) /* and so taken */
        return -EEXIST;
    if (result == -ENOENT)
        result = store->ops->create(store, &destination->directory->base, destination->name, &what,
                                    &found);
    TRY(result);
    if (!suits(&found.attr, use)) {
        store->ops->release(store, found.object);
        return -EEXIST;
    }
    object_release(destination->directory);
    destination->directory = object_of(found.object);
    return 0;
}

static int descend(struct destination *destination, const char *name, enum use use)
{
    return claim_name(destination, name, step_into, &use);
}

static int reach_lost_and_found(struct rescue *rescue, struct destination *out)
{
    struct store *store = &rescue->volume->store;
    struct store_found found;

    if (rescue->root_is_left) {
        int result = store->ops->lookup(store, store->root, LOST_AND_FOUND, STORE_AGE_NOW, &found);

        TRY(result == -ENOENT || result == STORE_DAMAGED ? -EACCES : result);
        store->ops->release(store, found.object);
        if (!suits(&found.attr, FOR_EVERYONE))
            return -EACCES;
    }
    TRY(destination_at(object_of(store->root), "", out));
    return descend(out, LOST_AND_FOUND, FOR_EVERYONE);
}

int rescue_make_lost_and_found(struct rescue *rescue)
{
    SCOPED(destination_clear) struct destination destination = {0};

    return reach_lost_and_found(rescue, &destination);
}

/* The principal without its realm. */
static void home_name(const struct rescue *rescue, char out[NAME_MAX + 1])
{
    const char *principal = rescue->volume->principal;
    size_t length = MIN(strcspn(principal, "@"), (size_t)NAME_MAX);

    for (size_t i = 0; i < length; i++)
        out[i] =
            (char)(principal[i] == '/' || (i == 0 && principal[i] == '.') ? '_' : principal[i]);
    out[length] = '\0';
}

bool rescue_depends_on(const struct rescue *rescue, const char *path)
{
    const size_t length = strlen("/" LOST_AND_FOUND);
    char name[NAME_MAX + 1];

    home_name(rescue, name);
    return strncmp(path, "/" LOST_AND_FOUND, length) == 0 &&
           (!path[length] || (path[length] == '/' && strcmp(path + length + 1, name) == 0));
}

static int remove_unfinished(struct rescue *rescue)
{
    struct store *store = &rescue->volume->store;
    SCOPED(store_listing_clear) struct store_listing listing = {0};

    while (!listing.at_end)
        TRY(store->ops->list(store, &rescue->home->base,
                             listing.count ? listing.entries[listing.count - 1].cookie : 0,
                             &listing));
    for (size_t i = 0; i < listing.count; i++) {
        const struct store_entry *entry = &listing.entries[i];

        if (!S_ISDIR(entry->type) &&
            strncmp(entry->name, UNFINISHED_PREFIX, strlen(UNFINISHED_PREFIX)) == 0)
            TRY(store->ops->remove(store, &rescue->home->base, entry->name, false));
    }
    return 0;
}

static int create_log(struct destination *destination, void *context)
{
    struct store_new what = stored_new(S_IFREG | S_IRUSR | S_IWUSR);
    struct rescue *rescue = context;
    struct store *store = &rescue->volume->store;
    struct store_found found;

    TRY(store->ops->create(store, &destination->directory->base, destination->name, &what, &found));
    rescue->log = object_of(found.object);
    return 0;
}

static int flush_log(struct rescue *rescue)
{
    if (!rescue->home || !rescue->unlogged)
        return 0;
    if (!rescue->log) {
        SCOPED(destination_clear) struct destination destination = {0};
        time_t now = time(NULL);
        char name[NAME_MAX + 1];
        struct tm parts;

        (void)strftime(name, sizeof name, "lost-%Y%m%dT%H%M%SZ.txt", gmtime_r(&now, &parts));
        TRY(destination_at(rescue->home, rescue->home_path, &destination));
        TRY(claim_name(&destination, name, create_log, rescue));
    }
    int result = fclose(TAKE(rescue->unlogged)) == 0 ? 0 : -ENOMEM;

    if (result == 0)
        result = salvage_write(rescue->log, rescue->log_bytes,
                               span_of(rescue->unlogged_text, rescue->unlogged_bytes));
    rescue->log_failed |= result < 0;
    TRY(result);
    rescue->log_bytes += rescue->unlogged_bytes;
    return 0;
}

int rescue_log(struct rescue *rescue, const struct repair_event *event)
{
    if (!event->losses && !event->lost.count)
        return 0;
    if (!rescue->unlogged) {
        free(TAKE(rescue->unlogged_text));
        rescue->unlogged = open_memstream(&rescue->unlogged_text, &rescue->unlogged_bytes);
    }
    if (!rescue->unlogged)
        return -ENOMEM;
    repair_event_print(rescue->unlogged, event);
    return flush_log(rescue);
}

int rescue_open(struct rescue *rescue)
{
    SCOPED(destination_clear) struct destination destination = {0};
    char name[NAME_MAX + 1];
    int result;

    if (rescue->home)
        return 0;
    home_name(rescue, name);
    TRY(reach_lost_and_found(rescue, &destination));
    TRY(descend(&destination, name, FOR_HOME));
    rescue->home = TAKE(destination.directory);
    rescue->home_path = TAKE(destination.path);
    result = remove_unfinished(rescue);
    return result < 0 && result != STORE_DAMAGED ? result : flush_log(rescue);
}

void rescue_close(struct rescue *rescue)
{
    if (rescue->unlogged)
        (void)fclose(rescue->unlogged);
    free(rescue->unlogged_text);
    if (rescue->log)
        object_release(rescue->log);
    if (rescue->home)
        object_release(rescue->home);
    free(rescue->home_path);
}

/* Makes the directories on the way. What lies in the folder already stays beside its original. */
static int place(struct rescue *rescue, const char *path,
                 int (*claim)(struct destination *, void *), void *argument,
                 struct destination *out)
{
    AUTO_FREE char *copy = NULL;
    size_t skip;
    char *name;

    TRY(rescue_open(rescue));
    skip = strlen(rescue->home_path);
    if (strncmp(path, rescue->home_path, skip) != 0 || path[skip] != '/')
        skip = 0;
    copy = strdup(path + skip + 1);
    if (!copy)
        return -ENOMEM;
    TRY(destination_at(rescue->home, rescue->home_path, out));
    name = copy;
    for (char *slash; (slash = strchr(name, '/')); name = slash + 1) {
        *slash = '\0';
        TRY(descend(out, name, FOR_PATH));
    }
    return claim_name(out, name, claim, argument);
}

int rescue_create(struct rescue *rescue, const struct store_new *what,
                  struct destination *destination, struct object **out)
{
    struct store *store = &rescue->volume->store;
    struct store_found found;
    uint64_t number;

    TRY(rescue_open(rescue));
    TRY(random_fill(&number, sizeof number));
    memcpy(destination->name, UNFINISHED_PREFIX, sizeof UNFINISHED_PREFIX);
    text_hex(&number, sizeof number, destination->name + strlen(UNFINISHED_PREFIX));
    TRY(destination_at(rescue->home, rescue->home_path, destination));
    TRY(store->ops->create(store, &rescue->home->base, destination->name, what, &found));
    *out = object_of(found.object);
    return destination_extend(destination);
}

struct finishing {
    struct rescue *rescue;
    const struct destination *from;
    struct repair_event event;
};

static int rename_here(struct destination *to, void *argument)
{
    struct finishing *finishing = argument;
    struct store *store = &to->directory->volume->store;
    AUTO_FREE char *path = path_join(to->path, to->name);
    struct store_found found;
    int result = store->ops->lookup(store, &to->directory->base, to->name, STORE_AGE_NOW, &found);

    if (result == 0)
        store->ops->release(store, found.object);
    if (result != -ENOENT)
        return result == 0 || result == STORE_DAMAGED ? -EEXIST : result;
    if (!path)
        return -ENOMEM;
    finishing->event.saved_as = path;
    TRY(rescue_log(finishing->rescue, &finishing->event));
    return store->ops->rename(store, &finishing->from->directory->base, finishing->from->name,
                              &to->directory->base, to->name, false);
}

int rescue_finish(struct rescue *rescue, const struct repair_event *event,
                  struct destination *destination)
{
    struct finishing finishing = {rescue, destination, *event};
    SCOPED(destination_clear) struct destination to = {0};

    TRY(place(rescue, event->path, rename_here, &finishing, &to));
    destination_clear(destination);
    *destination = to;
    to = (struct destination){0};
    return 0;
}

static int move_here(struct destination *to, void *from)
{
    return move_in(*(struct location *)from, to->directory, to->name);
}

int rescue_move_in(struct rescue *rescue, struct location from, const char *path,
                   struct destination *out)
{
    return place(rescue, path, move_here, &from, out);
}

int rescue_remove(struct rescue *rescue, const struct destination *destination)
{
    struct store *store = &rescue->volume->store;

    return store->ops->remove(store, &destination->directory->base, destination->name, false);
}

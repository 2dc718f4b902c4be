#include "client-module/volume/update/vacated.h"

#include "common/clock.h"

#include <utlist.h>

enum {
    NAMES_MAX = 1024,
    KEEP_SECONDS = 600, /* longer than the server does, so as to outlast its restart */
};

struct vacated_name {
    uint8_t directory_id[OBJECT_ID_BYTES];
    struct object *file; /* held */
    int64_t expires_ns;
    struct vacated_name *next; /* an older one */
    char name[];
};

static bool is_at(const struct vacated_name *each, const struct object *directory, const char *name)
{
    return memcmp(each->directory_id, directory->id, OBJECT_ID_BYTES) == 0 &&
           strcmp(each->name, name) == 0;
}

/* Not under the volume's lock. */
static void free_all(struct vacated_name *list)
{
    for (struct vacated_name *next; list; list = next) {
        next = list->next;
        object_release(list->file);
        free(list);
    }
}

/* Takes out that name, and those that are too old or too many. */
static struct vacated_name *take_out(struct object *directory, const char *name)
{
    const int64_t now_ns = clock_now_ns();
    struct vacated_name *taken = NULL;
    WITH_LOCK(&directory->volume->lock);
    struct vacated_name **link = &directory->volume->vacated;

    for (unsigned kept = 0; *link;) {
        struct vacated_name *each = *link;

        if (kept < NAMES_MAX && each->expires_ns > now_ns && !is_at(each, directory, name)) {
            kept++;
            link = &each->next;
        } else {
            *link = each->next;
            LL_PREPEND(taken, each);
        }
    }
    return taken;
}

void vacated_remove(struct object *directory, const char *name)
{
    free_all(take_out(directory, name));
}

void vacated_add(struct object *directory, const char *name, struct object *file)
{
    const size_t size = strlen(name) + 1;
    struct vacated_name *added = malloc(sizeof *added + size);

    vacated_remove(directory, name);
    if (!added)
        return;
    *added =
        (struct vacated_name){.file = file, .expires_ns = clock_now_ns() + KEEP_SECONDS * NS_PER_S};
    memcpy(added->directory_id, directory->id, OBJECT_ID_BYTES);
    memcpy(added->name, name, size);
    object_hold(file);
    WITH_LOCK(&directory->volume->lock);

    LL_PREPEND(directory->volume->vacated, added);
}

static bool find_id(struct object *directory, const char *name, uint8_t out[OBJECT_ID_BYTES])
{
    WITH_LOCK(&directory->volume->lock);

    for (const struct vacated_name *each = directory->volume->vacated; each; each = each->next) {
        if (is_at(each, directory, name) && each->expires_ns > clock_now_ns()) {
            memcpy(out, each->file->id, OBJECT_ID_BYTES);
            return true;
        }
    }
    return false;
}

struct object *vacated_find(struct object *directory, const char *name)
{
    uint8_t id[OBJECT_ID_BYTES];

    return find_id(directory, name, id) ? object_find(directory->volume, id) : NULL;
}

static struct vacated_name *take_all(struct volume *volume)
{
    WITH_LOCK(&volume->lock);

    return TAKE(volume->vacated);
}

void vacated_clear(struct volume *volume)
{
    free_all(take_all(volume));
}

#include "server/tree_walk.h"

#include "common/descent.h"
#include "common/text.h"

#include <fcntl.h>
#include <utlist.h>

/* A directory that has been entered. */
struct level {
    const char *name; /* in the level above */
    struct stat status;
    struct dir_names names;
    struct level *next;
};

struct place {
    struct descent descent;
    struct level *levels; /* the deepest first */
};

static void pop_level(struct place *place)
{
    AUTO_FREE struct level *level = place->levels;

    place->levels = level->next;
    dir_names_clear(&level->names);
}

static void place_close(struct place *place)
{
    while (place->levels)
        pop_level(place);
    descent_close(&place->descent);
}

static int push_level(struct place *place, int parent, const char *name, const struct stat *status)
{
    AUTO_CLOSE int fd = directory_open_at(parent, name);

    TRY(fd);
    struct level *level = malloc(sizeof *level);

    if (!level)
        return -ENOMEM;
    *level = (struct level){name, .status = *status};
    LL_PREPEND(place->levels, level);
    TRY(dir_names_read(fd, &level->names));
    return descent_enter(&place->descent, fd);
}

static int take_entry(struct place *place, const struct tree_walk *walk, const char *name)
{
    const int directory = descent_fd(&place->descent);
    struct stat status;

    if (fstatat(directory, name, &status, AT_SYMLINK_NOFOLLOW))
        return -errno;
    if (!S_ISDIR(status.st_mode))
        return walk->visit(directory, name, &status, walk->argument);
    if (!walk->crosses_mounts && status.st_dev != place->levels->status.st_dev)
        return -EXDEV;
    TRY(push_level(place, directory, name, &status));
    return walk->enter ? walk->enter(descent_fd(&place->descent), name, walk->argument) : 0;
}

static int leave_directory(struct place *place, const struct tree_walk *walk)
{
    const struct level left = *place->levels;

    pop_level(place);
    TRY(descent_leave(&place->descent));
    return walk->visit(descent_fd(&place->descent), left.name, &left.status, walk->argument);
}

int tree_walk(int top, struct tree_walk *walk)
{
    SCOPED(place_close) struct place place = {0};
    struct stat status;

    TRY(text_format(walk->name, sizeof walk->name, "."));
    if (fstat(top, &status))
        return -errno;
    TRY(push_level(&place, top, ".", &status));
    for (;;) {
        const char *name = dir_names_next(&place.levels->names);

        if (!name && !place.levels->next)
            return 0;
        if (name && walk->skips && walk->skips(name))
            continue;
        TRY(text_format(walk->name, sizeof walk->name, "%s", name ?: place.levels->name));
        TRY(name ? take_entry(&place, walk, name) : leave_directory(&place, walk));
    }
}

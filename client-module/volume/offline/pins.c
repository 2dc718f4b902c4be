#include "client-module/volume/offline/pins.h"

#include "client-module/volume/objects.h"
#include "common/files.h"

#include <stdio.h>
#include <string.h>
#include <sys/param.h>

static bool is_within(const char *path, const char *top)
{
    const size_t length = strlen(top);

    return strncmp(path, top, length) == 0 && (!path[length] || path[length] == '/');
}

enum pin_reach pins_reach_path(const struct pin_paths *paths, const char *path)
{
    enum pin_reach reach = PIN_OUTSIDE;

    EACH_PIN (pin, paths) {
        if (!pin[1] || is_within(path, pin))
            return PIN_WITHIN;
        if (is_within(pin, path))
            reach = PIN_ON_THE_WAY;
    }
    return reach;
}

enum pin_reach pins_reach(struct object *object, const char *name)
{
    struct volume *volume = object->volume;
    char buffer[PATH_MAX + NAME_MAX + 1];

    if (!volume->pins.are_any)
        return PIN_OUTSIDE;
    const char *path = object_path(object, buffer, PATH_MAX);

    if (*path == '.')
        return PIN_UNKNOWN;
    if (name)
        (void)snprintf(buffer + PATH_MAX - 1, NAME_MAX + 2, "/%s", name);
    WITH_LOCK(&volume->lock);

    return pins_reach_path(&volume->pins.paths, path);
}

enum nfs_patience pins_patience(const struct volume *volume)
{
    return volume->pins.are_any ? NFS_UNTIL_AWAY : NFS_AS_MOUNTED;
}

void pins_copy(struct volume *volume, struct pin_paths *out)
{
    WITH_LOCK(&volume->lock);

    *out = volume->pins.paths;
}

void pins_wipe(struct volume *volume)
{
    WITH_LOCK(&volume->lock);

    explicit_bzero(&volume->pins.paths, sizeof volume->pins.paths);
}

static int read_paths(const struct volume *volume, struct pin_paths *out)
{
    SCOPED(pin_file_clear) struct pin_file file = {0};
    const int result = pin_file_read(volume->pins.folder, volume->facts.volume_id, &file);

    out->size = 0;
    if (result < 0)
        return result == -ENOENT ? 0 : result;
    return strcmp(file.principal, volume->principal) == 0
               ? pin_file_open(&file, volume->keyring, out)
               : -EPERM;
}

int pins_load(struct volume *volume)
{
    struct pin_paths paths = {0};

    TRY(read_paths(volume, &paths));
    WITH_LOCK(&volume->lock);

    volume->pins.paths = paths;
    volume->pins.are_any = paths.size;
    return 0;
}

static int store(struct volume *volume, const struct pin_paths *paths)
{
    TRY(pin_file_write(volume->pins.folder, volume->keyring,
                       nfs_client_principal(volume->store.client), volume->principal, paths));
    return pins_load(volume);
}

static int append(struct pin_paths *paths, const char *path)
{
    const size_t size = strlen(path) + 1;

    if (size > sizeof paths->bytes - paths->size)
        return -E2BIG;
    memcpy(paths->bytes + paths->size, path, size);
    paths->size += size;
    return 0;
}

/* A file that is damaged has nothing to keep. */
int pins_change(struct volume *volume, const char *path, bool is_pinned)
{
    AUTO_CLOSE int lock = pin_folder_lock(volume->pins.folder);
    struct pin_paths before;
    struct pin_paths after = {0};

    TRY(lock);
    const int result = read_paths(volume, &before);

    TRY(result == -EBADMSG ? 0 : result);
    EACH_PIN (pin, &before)
        if (strcmp(pin, path) != 0)
            TRY(append(&after, pin));
    TRY(is_pinned ? append(&after, path) : 0);
    return store(volume, &after) ?: before.size != after.size;
}

int pins_remove_all(struct volume *volume)
{
    AUTO_CLOSE int lock = pin_folder_lock(volume->pins.folder);

    TRY(lock);
    return store(volume, &(struct pin_paths){0});
}

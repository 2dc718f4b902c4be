#include "server/removal.h"

#include "common/descent.h"
#include "common/text.h"
#include "policy/protocol.h"
#include "server/admit.h"
#include "server/manage.h"
#include "server/policy.h"
#include "server/stored_volume.h"
#include "server/tree_walk.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>

#define TEMP_DIR "export/" TEMP_DIR_NAME

static int read_names(const char *path, struct dir_names *out)
{
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);

    return fd < 0 ? -errno : dir_names_read(fd, out);
}

bool removal_is_unfinished(const char *name)
{
    SCOPED(dir_names_clear) struct dir_names names = {0};
    removed_name removed;

    if (read_names(TEMP_DIR, &names) < 0 || (name && removed_name_of(name, removed) < 0))
        return false;
    for (const char *each; (each = dir_names_next(&names));)
        if (name ? strcmp(each, removed) == 0 : removed_name_is(each))
            return true;
    return false;
}

/* Recovery passes over the log's records of objects that have gone. */
static int detach_stopped(const char *name)
{
    AUTO_CLOSE int export = open("export", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    removed_name removed;

    if (export < 0 || (mkdirat(export, TEMP_DIR_NAME, 0700) && errno != EEXIST))
        return -errno;
    AUTO_CLOSE int temp = directory_open_at(export, TEMP_DIR_NAME);

    TRY(temp);
    TRY(removed_name_of(name, removed));
    return renameat(export, name, temp, removed) || fsync(temp) || fsync(export) ? -errno : 0;
}

int removal_begin(const char *name, struct fault *fault)
{
    AUTO_CLOSE int exclusion = -1;
    const int is_running = manage_ask(MANAGE_DETACH, name, NULL, &exclusion, fault);

    TRY(is_running);
    const int result = is_running ? 0 : detach_stopped(name);

    if (result < 0)
        return FAIL(fault, FAULT_OTHER, "cannot remove volume %s: %s; check the server's disk",
                    stored_volume_show(name).text, strerror(-result));
    return 0;
}

/* The record stays, to tell a second attempt whose admissions are still to go. Snapshots' links go.
 */
static int delete_entry(int directory, const char *name, const struct stat *status, void *top)
{
    struct stat here;

    if (S_ISREG(status->st_mode) && strcmp(name, VOLUME_RECORD_NAME) == 0 &&
        fstat(directory, &here) == 0 && here.st_ino == ((struct stat *)top)->st_ino)
        return 0;
    return unlinkat(directory, name, S_ISDIR(status->st_mode) ? AT_REMOVEDIR : 0) ? -errno : 0;
}

bool removal_has_copy(const uint8_t *volume_id)
{
    SCOPED(dir_names_clear) struct dir_names names = {0};

    if (read_names("export", &names) < 0)
        return true;
    for (const char *name; (name = dir_names_next(&names));) {
        AUTO_CLOSE int fd = stored_volume_open(name);
        uint8_t id[VOLUME_ID_BYTES];

        if (fd >= 0 && stored_volume_read_id(fd, id) == 0 && memcmp(id, volume_id, sizeof id) == 0)
            return true;
    }
    return false;
}

/* Those of mounts that were stalled in a burst, and can never take them away now. */
static int delete_notes(int temp, const char *digits)
{
    SCOPED(dir_names_clear) struct dir_names names = {0};
    char start[sizeof WRITER_PREFIX + (size_t)2 * VOLUME_ID_BYTES];

    TRY(text_format(start, sizeof start, WRITER_PREFIX "%s", digits));
    TRY(read_names(TEMP_DIR, &names));
    for (const char *name; (name = dir_names_next(&names));)
        if (strncmp(name, start, strlen(start)) == 0 && unlinkat(temp, name, 0) && errno != ENOENT)
            return -errno;
    return 0;
}

static int forget_id(int temp, int volume, struct fault *fault)
{
    uint8_t id[VOLUME_ID_BYTES];
    char digits[2 * VOLUME_ID_BYTES + 1];
    char path[PATH_MAX];

    if (stored_volume_read_id(volume, id) < 0 || removal_has_copy(id))
        return 0;
    text_hex(id, sizeof id, digits);
    TRY(delete_notes(temp, digits));
    TRY(text_format(path, sizeof path, POLICY_FOLDER "/" POLICY_MEMBERS "/%s", digits));
    if (unlink(path) && errno != ENOENT)
        return -errno;
    return admit_replace_volume(digits, &(struct admissions){0}, fault);
}

/* The files go first, since rewriting the admissions takes room. */
static int delete_volume(int temp, const char *name, struct fault *fault)
{
    AUTO_CLOSE int volume = directory_open_at(temp, name);
    struct stat top;

    TRY(volume);
    if (fstat(volume, &top))
        return -errno;
    TRY(tree_walk(volume, &(struct tree_walk){delete_entry, .argument = &top}));
    TRY(forget_id(temp, volume, fault));
    if (unlinkat(volume, VOLUME_RECORD_NAME, 0) && errno != ENOENT)
        return -errno;
    return unlinkat(temp, name, AT_REMOVEDIR) || fsync(temp) ? -errno : 0;
}

int removal_finish(struct fault *fault)
{
    SCOPED(dir_names_clear) struct dir_names names = {0};
    AUTO_CLOSE int temp = directory_open_at(AT_FDCWD, TEMP_DIR);
    int result = temp < 0 ? temp : dir_names_read(temp, &names);

    for (const char *name; result == 0 && (name = dir_names_next(&names));)
        if (removed_name_is(name))
            result = delete_volume(temp, name, fault);
    if (result < 0 && result != -ECANCELED)
        return FAIL(fault, FAULT_OTHER,
                    "the volume is out of reach, but not all of it is deleted from " TEMP_DIR
                    ": %s; check the server's disk, and run this command again",
                    strerror(-result));
    return result;
}

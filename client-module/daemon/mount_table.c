#include "client-module/daemon/mount_table.h"

#include "common/text.h"

#include <libgen.h>
#include <libmount/libmount.h>
#include <string.h>

#define TABLE_PATH "/proc/self/mountinfo"

enum {
    LINKS_MAX = 40 /* as in the kernel */
};

DEFINE_AUTO(struct libmnt_table, mnt_unref_table)
DEFINE_AUTO(struct libmnt_iter, mnt_free_iter)

struct table {
    struct libmnt_table *mounts;
    struct libmnt_iter *cursor;
};

/* The newest mount that matches, which is the one on top. */
static struct libmnt_fs *find(struct table table, int (*matches)(struct libmnt_fs *, void *),
                              void *argument)
{
    struct libmnt_fs *found = NULL;

    mnt_reset_iter(table.cursor, MNT_ITER_BACKWARD);
    if (mnt_table_find_next_fs(table.mounts, table.cursor, matches, argument, &found) != 0)
        return NULL;
    return found;
}

static bool is_rtnfs(struct libmnt_fs *mount)
{
    const char *type = mnt_fs_get_fstype(mount);

    return type && strcmp(type, "fuse.rtnfs") == 0;
}

static int is_at(struct libmnt_fs *mount, void *path)
{
    return strcmp(mnt_fs_get_target(mount), path) == 0;
}

static int is_rtnfs_around(struct libmnt_fs *mount, void *argument)
{
    const char *path = argument;
    const char *target = mnt_fs_get_target(mount);
    size_t length = strlen(target);

    return is_rtnfs(mount) && strncmp(path, target, length) == 0 &&
           (path[length] == '\0' || path[length] == '/');
}

static int is_twin(struct libmnt_fs *mount, void *original)
{
    return mount != original && mnt_fs_get_devno(mount) == mnt_fs_get_devno(original);
}

/* A path being resolved. done is empty for the root, and otherwise has no last slash. */
struct walk {
    char done[PATH_MAX];
    char rest[PATH_MAX];
    unsigned links;
};

static void go_up(struct walk *walk)
{
    char *slash = strrchr(walk->done, '/');

    if (slash)
        *slash = '\0';
}

static int follow_if_link(struct walk *walk)
{
    char target[PATH_MAX];
    char joined[PATH_MAX];
    ssize_t length = readlink(walk->done, target, sizeof target);

    if (length <= 0)
        return 0;
    if (++walk->links > LINKS_MAX)
        return -ELOOP;
    go_up(walk);
    if (target[0] == '/')
        walk->done[0] = '\0';
    TRY(text_format(joined, sizeof joined, "%.*s/%s", (int)length, target, walk->rest));
    return text_format(walk->rest, sizeof walk->rest, "%s", joined);
}

static int step(struct table table, struct walk *walk)
{
    size_t length = strcspn(walk->rest, "/");
    const char *next = walk->rest + length + (walk->rest[length] == '/');
    size_t end = strlen(walk->done);
    char name[NAME_MAX + 1];

    TRY(text_format(name, sizeof name, "%.*s", (int)length, walk->rest));
    memmove(walk->rest, next, strlen(next) + 1);
    if (length == 0 || strcmp(name, ".") == 0)
        return 0;
    if (strcmp(name, "..") == 0) {
        go_up(walk);
        return 0;
    }
    TRY(text_format(walk->done + end, sizeof walk->done - end, "/%s", name));
    return find(table, is_rtnfs_around, walk->done) ? 0 : follow_if_link(walk);
}

/* Like realpath, but takes the names in an rtnfs mount at their word. */
static int resolve(struct table table, const char *path, char out[PATH_MAX])
{
    struct walk walk = {0};

    if (!*path)
        return -ENOENT;
    if (*path != '/' && !getcwd(walk.done, sizeof walk.done))
        return -errno;
    if (strcmp(walk.done, "/") == 0)
        walk.done[0] = '\0';
    TRY(text_format(walk.rest, sizeof walk.rest, "%s", path));
    while (walk.rest[0])
        TRY(step(table, &walk));
    return text_format(out, PATH_MAX, "%s", walk.done[0] ? walk.done : "/");
}

static uid_t owner_of(struct libmnt_fs *mount)
{
    char *value;

    return mnt_fs_get_option(mount, "user_id", &value, NULL) == 0 && value
               ? strtoul(value, NULL, 10)
               : 0;
}

static void name_volume(struct libmnt_fs *mount, struct mount_entry *out)
{
    const char *name = strchrnul(mnt_fs_get_source(mount) ?: "", '/');

    name += strspn(name, "/");
    (void)snprintf(out->volume_name, sizeof out->volume_name, "%.*s", (int)strcspn(name, "/"),
                   name);
}

int mount_table_look_up(const char *path, struct mount_entry *out, struct fault *fault)
{
    AUTO(mnt_unref_table) struct libmnt_table *mounts = mnt_new_table_from_file(TABLE_PATH);
    AUTO(mnt_free_iter) struct libmnt_iter *cursor = mnt_new_iter(MNT_ITER_BACKWARD);
    struct table table = {mounts, cursor};
    struct libmnt_fs *mount;
    int result;

    *out = (struct mount_entry){0};
    if (!mounts || !cursor)
        return FAIL(fault, FAULT_OTHER, "cannot read " TABLE_PATH "; mount /proc");
    result = resolve(table, path, out->path);
    if (result < 0)
        return FAIL(fault, FAULT_OTHER, "cannot follow '%.500s': %s; check the path", path,
                    strerror(-result));
    mount = find(table, is_at, out->path);
    /* An automounter's trigger is there to be mounted on. */
    out->mounted = mount && !mnt_fs_match_fstype(mount, "autofs");
    out->is_rtnfs = mount && is_rtnfs(mount);
    if (out->is_rtnfs) {
        out->device = mnt_fs_get_devno(mount);
        out->owner = owner_of(mount);
        name_volume(mount, out);
        out->shows_part = strcmp(mnt_fs_get_root(mount) ?: "/", "/") != 0;
        out->has_twin = find(table, is_twin, mount) != NULL;
    }
    return 0;
}

static int require_own(const struct mount_entry *mount, const char *path, struct fault *fault)
{
    if (geteuid() != 0 && geteuid() != mount->owner)
        return FAIL(fault, FAULT_DENIED,
                    "'%.500s' was mounted by user %u; run this as that user or as root", path,
                    mount->owner);
    return 0;
}

static int describe(struct libmnt_fs *mount, struct mount_entry *out)
{
    *out = (struct mount_entry){.mounted = true,
                                .is_rtnfs = true,
                                .device = mnt_fs_get_devno(mount),
                                .owner = owner_of(mount)};
    name_volume(mount, out);
    return text_format(out->path, sizeof out->path, "%s", mnt_fs_get_target(mount));
}

void mount_table_each(void (*visit)(const struct mount_entry *mount, void *context), void *context)
{
    AUTO(mnt_unref_table) struct libmnt_table *mounts = mnt_new_table_from_file(TABLE_PATH);
    AUTO(mnt_free_iter) struct libmnt_iter *cursor = mnt_new_iter(MNT_ITER_FORWARD);
    struct mount_entry entry;
    struct libmnt_fs *mount;

    while (mounts && cursor && mnt_table_next_fs(mounts, cursor, &mount) == 0)
        if (is_rtnfs(mount) && describe(mount, &entry) == 0)
            visit(&entry, context);
}

int mount_table_find_holder(const char *path, dev_t device, struct mount_entry *out,
                            struct fault *fault)
{
    AUTO(mnt_unref_table) struct libmnt_table *mounts = mnt_new_table_from_file(TABLE_PATH);
    struct libmnt_fs *mount =
        mounts ? mnt_table_find_devno(mounts, device, MNT_ITER_BACKWARD) : NULL;

    if (!mount || !is_rtnfs(mount))
        return FAIL(fault, FAULT_OTHER,
                    "'%.500s' is not inside an rtnfs mount; 'findmnt -t fuse.rtnfs' lists them",
                    path);
    TRY(describe(mount, out));
    return require_own(out, out->path, fault);
}

int mount_table_find_around(const char *path, struct mount_entry *out, struct fault *fault)
{
    char above[PATH_MAX];

    if (mount_table_look_up(path, out, &(struct fault){0}) < 0)
        return 0;
    while (!out->mounted && strcmp(out->path, "/") != 0) {
        memcpy(above, out->path, sizeof above);
        TRY(mount_table_look_up(dirname(above), out, fault));
    }
    return out->is_rtnfs ? require_own(out, out->path, fault) ?: 1 : 0;
}

int mount_table_find_own(const char *path, struct mount_entry *out, struct fault *fault)
{
    TRY(mount_table_look_up(path, out, fault));
    if (!out->is_rtnfs)
        return FAIL(fault, FAULT_OTHER,
                    "'%.500s' is not an rtnfs mount point; 'findmnt -t fuse.rtnfs' lists them",
                    path);
    return require_own(out, path, fault);
}

int mount_table_require_free(const char *path, struct mount_entry *out, struct fault *fault)
{
    TRY(mount_table_look_up(path, out, fault));
    if (out->mounted)
        return FAIL(fault, FAULT_OTHER,
                    "mount point '%.500s' is in use: something is already mounted there; run '%s' "
                    "on it, or choose another directory",
                    path, out->is_rtnfs ? "rtnfs unmount" : "umount");
    return 0;
}

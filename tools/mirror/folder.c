#include "tools/mirror/folder.h"

#include "common/descent.h"
#include "common/files.h"
#include "common/text.h"
#include "format/mirror.h"

#include <fcntl.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/xattr.h>

#define INDEX_NAME "index"

int mirror_folder_explain(const struct mirror_folder *folder, int result, struct fault *fault)
{
    if (result >= 0 || fault->kind != FAULT_NONE)
        return result;
    if (result == DATABASE_DAMAGED)
        return FAIL(fault, FAULT_INTEGRITY,
                    "%.400s/" MIRROR_FOLDER "/" INDEX_NAME " is damaged, so the copy cannot be "
                    "brought up to date; mirror into a new folder",
                    folder->path);
    if (result == -EPROTONOSUPPORT)
        return FAIL(fault, FAULT_OTHER,
                    "a later rtnfs has made the mirror in %.400s; upgrade this one", folder->path);
    return FAIL(fault, FAULT_OTHER, "cannot keep the copy in %.400s: %s; %s, and run this again",
                folder->path, strerror(-result),
                result == -ENOSPC || result == -EDQUOT ? "free some room"
                                                       : "check that folder and its disk");
}

static int make_directory(int parent, const char *name)
{
    return mkdirat(parent, name, 0700) && errno != EEXIST ? -errno
                                                          : directory_open_at(parent, name);
}

static int open_own(struct mirror_folder *folder, struct fault *fault)
{
    char path[PATH_MAX];

    if (flock(folder->own, LOCK_EX | LOCK_NB))
        return errno != EWOULDBLOCK
                   ? -errno
                   : FAIL(fault, FAULT_OTHER,
                          "another 'rtnfs mirror' is working in %.400s; wait for it to end",
                          folder->path);
    TRY(text_format(path, sizeof path, "%s%s/" MIRROR_FOLDER "/" INDEX_NAME,
                    *folder->path == '/' ? "" : "./", folder->path));
    TRY(index_open(path, &folder->index));
    TRY(index_read_state(folder->index, &folder->state));
    /* Then the index was lost, and nothing tells what is in the way. */
    if (!folder->state.snapshot &&
        faccessat(folder->root, DIRECTORY_BODY_NAME, F_OK, AT_SYMLINK_NOFOLLOW) == 0)
        return DATABASE_DAMAGED;
    TRY(folder->staged = make_directory(folder->own, "staged"));
    TRY(folder->aside = make_directory(folder->own, "aside"));
    return 1;
}

static int open_existing(struct mirror_folder *folder, struct fault *fault)
{
    SCOPED(dir_names_clear) struct dir_names names = {0};

    folder->root = open(folder->path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (folder->root < 0)
        return errno == ENOENT ? 0 : -errno;
    folder->own = directory_open_at(folder->root, MIRROR_FOLDER);
    if (folder->own != -ENOENT)
        return folder->own < 0 ? folder->own : open_own(folder, fault);
    TRY(dir_names_read(folder->root, &names));
    for (const char *name; (name = dir_names_next(&names));)
        if (strcmp(name, "lost+found") != 0)
            return FAIL(fault, FAULT_OTHER,
                        "%.400s holds something that is not a mirror; name a new or empty folder",
                        folder->path);
    return 0;
}

int mirror_folder_open(struct mirror_folder *folder, const char *path, struct fault *fault)
{
    folder->path = path;
    return mirror_folder_explain(folder, open_existing(folder, fault), fault);
}

static int try_xattrs(int fd)
{
    static const uint8_t value[HEADER_BYTES_MAX];
    const int result = fsetxattr(fd, HEADER_XATTR, value, sizeof value, 0) ||
                               fsetxattr(fd, MIRROR_MODE_XATTR, value, sizeof(uint16_t), 0)
                           ? -errno
                           : 0;

    (void)fremovexattr(fd, HEADER_XATTR);
    (void)fremovexattr(fd, MIRROR_MODE_XATTR);
    return result;
}

static int make(struct mirror_folder *folder, struct fault *fault)
{
    const bool is_new = folder->root < 0;

    if (is_new)
        TRY(folder->root = directory_claim(folder->path));
    const int result = try_xattrs(folder->root);

    if (result < 0 && is_new)
        (void)rmdir(folder->path);
    if (result == -ENOTSUP || result == -ENOSPC || result == -E2BIG || result == -ERANGE)
        return FAIL(
            fault, FAULT_OTHER,
            "%.400s cannot keep xattrs of %d bytes, which hold each file's key: %s; choose a "
            "file system such as ext4 or XFS, with room",
            folder->path, HEADER_BYTES_MAX, strerror(-result));
    TRY(result);
    /* The modes of the volume protect nothing here. */
    if (fchmod(folder->root, 0700))
        return -errno;
    TRY(folder->own = make_directory(folder->root, MIRROR_FOLDER));
    return open_own(folder, fault);
}

int mirror_folder_make(struct mirror_folder *folder, struct fault *fault)
{
    return mirror_folder_explain(folder, make(folder, fault), fault);
}

void mirror_folder_close(struct mirror_folder *folder)
{
    database_close_scoped(&folder->index);
    close_scoped(&folder->aside);
    close_scoped(&folder->staged);
    close_scoped(&folder->own);
    close_scoped(&folder->root);
}

int mirror_folder_hold(const char *path, int *lock, struct fault *fault)
{
    *lock = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (faccessat(*lock, MIRROR_FOLDER, F_OK, AT_SYMLINK_NOFOLLOW))
        return 0;
    (void)flock(*lock, LOCK_SH);
    if (faccessat(*lock, VOLUME_RECORD_NAME, F_OK, AT_SYMLINK_NOFOLLOW) && errno == ENOENT)
        return FAIL(fault, FAULT_OTHER, MIRROR_CUT_SHORT, path);
    return 0;
}

struct key_text key_spell(struct object_key key)
{
    struct key_text out;

    text_hex(&key, sizeof key, out.text);
    return out;
}

/* ext4 has room for some ten million names in one directory. */
struct key_text key_spell_staged(struct object_key key)
{
    struct key_text out;

    text_hex(&key, sizeof key, out.text + 1);
    out.text[0] = out.text[1];
    out.text[1] = '/';
    return out;
}

int mirror_folder_stage(const struct mirror_folder *folder, struct object_key key)
{
    const struct key_text path = key_spell_staged(key);
    struct stat status;

    /* A power cut can bring back a name of what is now in the copy. */
    if (fstatat(folder->staged, path.text, &status, AT_SYMLINK_NOFOLLOW) == 0 &&
        status.st_nlink > 1 && unlinkat(folder->staged, path.text, 0))
        return -errno;
    for (;;) {
        const int fd =
            openat(folder->staged, path.text, O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600);

        if (fd >= 0 || errno != ENOENT)
            return fd < 0 ? -errno : fd;
        if (mkdirat(folder->staged, (char[]){*path.text, 0}, 0700) && errno != EEXIST)
            return -errno;
    }
}

static int find_way(struct mirror_folder *folder, struct object_key key, enum side side,
                    struct way *out)
{
    WITH_LOCK(&folder->lock);

    return index_find_way(folder->index, key, side, out);
}

/* The switch must be able to end, whatever someone has deleted. */
static int enter(struct mirror_folder *folder, int parent, const char *name)
{
    const int fd = directory_open_at(parent, name);

    if (fd != -ENOENT || folder->state.phase != PHASE_ADDING)
        return fd;
    folder->state.has_lost = true;
    return make_directory(parent, name);
}

int mirror_folder_find(struct mirror_folder *folder, struct object_key key, enum side side,
                       struct key_text *name)
{
    SCOPED(way_clear) struct way way = {0};
    size_t at = 0;

    TRY(find_way(folder, key, side, &way));
    while (at < way.count &&
           (folder->state.phase == PHASE_AT_REST ||
            faccessat(folder->aside, key_spell(way.steps[at].key).text, F_OK, AT_SYMLINK_NOFOLLOW)))
        at++;
    int fd = directory_open_at(at < way.count ? folder->aside : folder->root, ".");

    *name = at < way.count ? key_spell(way.steps[at].key) : (struct key_text){"."};
    while (at-- && fd >= 0) {
        AUTO_CLOSE int parent = fd;

        fd = enter(folder, parent, name->text);
        memcpy(name->text, way.steps[at].name, sizeof way.steps[at].name);
    }
    return fd;
}

int mirror_folder_open_directory(struct mirror_folder *folder, struct object_key key,
                                 enum side side)
{
    struct key_text name;
    AUTO_CLOSE int parent = mirror_folder_find(folder, key, side, &name);

    return parent < 0 ? parent : enter(folder, parent, name.text);
}

int mirror_folder_open_body(struct mirror_folder *folder, struct object_key key, enum side side,
                            bool is_directory, int flags)
{
    struct key_text name = {DIRECTORY_BODY_NAME};
    AUTO_CLOSE int parent = is_directory ? mirror_folder_open_directory(folder, key, side)
                                         : mirror_folder_find(folder, key, side, &name);

    TRY(parent);
    const int fd = openat(parent, name.text, flags | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);

    return fd < 0 ? -errno : fd;
}

/* An old one may have a second name in the copy. */
int folder_write_file(int directory, const char *name, struct span bytes)
{
    (void)unlinkat(directory, name, 0);
    AUTO_CLOSE int fd = openat(directory, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);

    return fd < 0 ? -errno : fd_write_all(fd, bytes);
}

int folder_remove(int directory, const char *name)
{
    if (unlinkat(directory, name, 0) == 0 || errno == ENOENT)
        return 0;
    AUTO_CLOSE int fd = errno == EISDIR ? directory_open_at(directory, name) : -errno;

    TRY(fd < 0 ? fd : folder_empty(fd));
    return unlinkat(directory, name, AT_REMOVEDIR) ? -errno : 0;
}

int folder_empty(int directory)
{
    SCOPED(dir_names_clear) struct dir_names names = {0};

    TRY(dir_names_read(directory, &names));
    for (const char *name; (name = dir_names_next(&names));)
        TRY(folder_remove(directory, name));
    return 0;
}

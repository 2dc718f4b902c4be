#include "cli/sandbox/overlay.h"

#include "cli/sandbox/isolation.h"
#include "client-module/volume/snapshot/folder.h"
#include "common/descent.h"
#include "common/text.h"

#include <fcntl.h>
#include <linux/capability.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/xattr.h>

#define SOURCE "rtnfs-sandbox"
#define TRUSTED_XATTRS "trusted.overlay."
#define USER_XATTRS "user.overlay."

static int open_folder(const struct mount_entry *mount, const char *folder, struct fault *fault)
{
    AUTO_CLOSE int top = open(mount->path, O_PATH | O_DIRECTORY | O_CLOEXEC);
    struct stat found;

    if (top < 0 || fstatat(top, folder, &found, AT_SYMLINK_NOFOLLOW))
        return FAIL(fault, errno == EACCES ? FAULT_DENIED : FAULT_OTHER,
                    "cannot open '%.400s/%s': %s; name a mount of the whole volume, as the user "
                    "who mounted it",
                    mount->path, folder, strerror(errno));
    if (found.st_ino != SNAPSHOT_FOLDER_INODE)
        return FAIL(fault, FAULT_OTHER,
                    "the volume has a '%s' of its own, which hides the snapshots; rename it, or "
                    "mount with -o snapdir=NAME",
                    folder);
    return directory_open_at(top, folder);
}

static int open_snapshot(const struct mount_entry *mount, const char *folder, const char *name,
                         struct fault *fault)
{
    AUTO_CLOSE int all = open_folder(mount, folder, fault);
    const int fd = all < 0 ? all : directory_open_at(all, name);

    if (fd >= 0 || fault->kind != FAULT_NONE)
        return fd;
    return FAIL(fault,
                fd == -EIO      ? FAULT_INTEGRITY
                : fd == -EACCES ? FAULT_DENIED
                                : FAULT_OTHER,
                "cannot open snapshot '%s': %s; see 'rtnfs status'", name, strerror(-fd));
}

/* Only the machine's root may ask for noswap, and only since Linux 6.4. */
static int mount_memory(const char *path, struct fault *fault)
{
    if (mount(SOURCE, path, "tmpfs", MS_NOSUID | MS_NODEV, "mode=700,noswap") &&
        mount(SOURCE, path, "tmpfs", MS_NOSUID | MS_NODEV, "mode=700"))
        return FAIL(fault, FAULT_DENIED,
                    "cannot mount a tmpfs for the sandbox: %s; have this machine's security policy "
                    "allow that, or mount and run this as root",
                    strerror(errno));
    return directory_open_at(AT_FDCWD, path);
}

/* Without xattrs an overlay mounts all the same, and then gives EIO for removing a directory. */
static int choose_xattrs(struct overlay *overlay, int memory, struct fault *fault)
{
    overlay->is_trusted = fsetxattr(memory, TRUSTED_XATTRS "test", "", 0, 0) == 0;
    if (overlay->is_trusted || fsetxattr(memory, USER_XATTRS "test", "", 0, 0) == 0)
        return 0;
    return FAIL(fault, FAULT_OTHER,
                "this kernel's tmpfs lacks the xattrs that a sandbox needs; use Linux 6.6 or "
                "later, or mount and run this as root");
}

static int make_directory(int parent, const char *name)
{
    return mkdirat(parent, name, 0700) ? -errno : directory_open_at(parent, name);
}

/* An overlay's root shows the upper layer's attributes. Others' ids cannot always be given. */
static int make_root(int memory, const char *name, int model)
{
    char names[XATTR_LIST_MAX];
    char value[XATTR_SIZE_MAX];
    const ssize_t size = flistxattr(model, names, sizeof names);
    struct stat status;

    if (size < 0 || fstat(model, &status))
        return -errno;
    const int fd = make_directory(memory, name);

    TRY(fd);
    (void)!fchown(fd, status.st_uid, status.st_gid);
    for (const char *each = names; each < names + size; each += strlen(each) + 1) {
        const ssize_t length = fgetxattr(model, each, value, sizeof value);

        if (length >= 0 && !overlay_is_own_xattr(each))
            fsetxattr(fd, each, value, length, 0);
    }
    fchmod(fd, status.st_mode & ALLPERMS);
    futimens(fd, (struct timespec[]){status.st_atim, status.st_mtim});
    return fd;
}

static int mount_overlay(const char *path, struct overlay *overlay, int memory, int lower)
{
    AUTO_CLOSE int work = make_directory(memory, "work");
    struct statvfs below;
    char options[256];

    TRY(work);
    TRY(overlay->roots[LAYER_UPPER] = make_root(memory, "upper", lower));
    TRY(overlay->first_root = make_root(memory, "first", lower));
    /* Descriptors need no escaping. The kernel refuses redirect_dir beside userxattr. */
    TRY(text_format(options, sizeof options,
                    "lowerdir=/proc/self/fd/%d,upperdir=/proc/self/fd/%d,workdir=/proc/self/fd/%d,"
                    "index=off,metacopy=off,xino=off,%s",
                    lower, overlay->roots[LAYER_UPPER], work,
                    overlay->is_trusted ? "redirect_dir=on" : "userxattr"));
    /*
     * With this capability an overlay remembers files by their handles. A mount's handles hold only
     * while the kernel caches the inode, and may then come to mean another file.
     */
    TRY(isolation_drop_capability(CAP_DAC_READ_SEARCH));
    if (fstatvfs(lower, &below) ||
        mount(SOURCE, path, "overlay",
              MS_NOSUID | MS_NODEV | MS_NOATIME | (below.f_flag & ST_NOEXEC ? MS_NOEXEC : 0),
              options))
        return -errno;
    TRY(overlay->roots[LAYER_MERGED] = directory_open_at(AT_FDCWD, path));
    return 0;
}

/* A working directory stays in the mount that it was in, whatever comes to cover that. */
static int follow_into_view(const char *top, struct fault *fault)
{
    AUTO_FREE char *here = getcwd(NULL, 0);
    const size_t length = strlen(top);

    if (!here || strncmp(here, top, length) != 0 || (here[length] && here[length] != '/'))
        return 0;
    if (chdir(here) == 0)
        return 0;
    return FAIL(fault, FAULT_OTHER,
                "cannot enter '%.500s' in the snapshot: %s; run this from another directory", here,
                strerror(errno));
}

int overlay_enter(const struct mount_entry *mount, const char *folder, const char *snapshot,
                  struct overlay *overlay, struct fault *fault)
{
    /* Opened outside, this makes the mount busy for anyone who would unmount it meanwhile. */
    TRY(overlay->roots[LAYER_SNAPSHOT] = open_snapshot(mount, folder, snapshot, fault));
    TRY(isolation_enter(mount, fault));
    /* An overlay takes only layers of its own namespace. */
    AUTO_CLOSE int lower = open_snapshot(mount, folder, snapshot, fault);

    TRY(lower);
    AUTO_CLOSE int memory = mount_memory(mount->path, fault);

    TRY(memory);
    TRY(choose_xattrs(overlay, memory, fault));
    const int result = mount_overlay(mount->path, overlay, memory, lower);

    if (result < 0)
        return FAIL(fault, FAULT_OTHER,
                    "cannot mount an overlay on '%.500s': %s; have root run 'modprobe overlay', "
                    "and see 'dmesg'",
                    mount->path, strerror(-result));
    return follow_into_view(mount->path, fault);
}

void overlay_close(struct overlay *overlay)
{
    for (size_t i = 0; i < LAYERS; i++)
        close_scoped(&overlay->roots[i]);
    close_scoped(&overlay->first_root);
}

bool overlay_is_own_xattr(const char *name)
{
    return strncmp(name, TRUSTED_XATTRS, strlen(TRUSTED_XATTRS)) == 0 ||
           strncmp(name, USER_XATTRS, strlen(USER_XATTRS)) == 0;
}

bool overlay_hides_snapshot(const struct overlay *overlay, int upper)
{
    if (!overlay->is_trusted)
        return fgetxattr(upper, USER_XATTRS "opaque", NULL, 0) >= 0;
    return fgetxattr(upper, TRUSTED_XATTRS "opaque", NULL, 0) >= 0 ||
           fgetxattr(upper, TRUSTED_XATTRS "redirect", NULL, 0) >= 0;
}

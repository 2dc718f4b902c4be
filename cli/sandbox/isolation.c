#include "cli/sandbox/isolation.h"

#include "common/files.h"
#include "common/text.h"

#include <fcntl.h>
#include <linux/capability.h>
#include <sched.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>

static int write_setting(const char *path, const char *text)
{
    AUTO_CLOSE int fd = open(path, O_WRONLY | O_CLOEXEC);

    return fd < 0 ? -errno : fd_write_all(fd, span_of_text(text));
}

static int map_to_itself(const char *path, unsigned id)
{
    char line[32];

    TRY(text_format(line, sizeof line, "%u %u 1", id, id));
    return write_setting(path, line);
}

static int enter_namespaces(void)
{
    const uid_t uid = geteuid();
    const gid_t gid = getegid();

    if (unshare(CLONE_NEWNS)) {
        if (unshare(CLONE_NEWUSER | CLONE_NEWNS))
            return -errno;
        TRY(write_setting("/proc/self/setgroups", "deny"));
        TRY(map_to_itself("/proc/self/uid_map", uid));
        TRY(map_to_itself("/proc/self/gid_map", gid));
    }
    /* Nothing gets out, but an unmount gets in, or our copy would keep that mount's daemon. */
    return mount(NULL, "/", NULL, MS_REC | MS_SLAVE, NULL) ? -errno : 0;
}

struct closing {
    const struct mount_entry *volume;
    struct fault *fault;
};

/* A server goes by many names, so the volume's own has to do. */
static bool is_same_volume(const struct mount_entry *a, const struct mount_entry *b)
{
    return strcmp(a->volume_name, b->volume_name) == 0;
}

static void make_read_only(const struct mount_entry *mount, void *context)
{
    const struct closing *closing = context;
    struct mount_attr wanted = {.attr_set = MOUNT_ATTR_RDONLY};
    struct statx found;

    if (!is_same_volume(mount, closing->volume))
        return;
    /* One that is covered or out of reach is so for the program too. This asks no daemon. */
    if (statx(AT_FDCWD, mount->path, AT_STATX_DONT_SYNC, 0, &found) ||
        makedev(found.stx_dev_major, found.stx_dev_minor) != mount->device)
        return;
    if (mount_setattr(AT_FDCWD, mount->path, 0, &wanted, sizeof wanted))
        fault_set(closing->fault, FAULT_OTHER,
                  "cannot make '%.500s' read-only for the program: %s; a sandbox needs Linux 5.12, "
                  "and no filter on its calls to mount",
                  mount->path, strerror(errno));
}

int isolation_enter(const struct mount_entry *volume, struct fault *fault)
{
    const int result = enter_namespaces();

    if (result < 0)
        return FAIL(fault, FAULT_DENIED,
                    "cannot make the namespaces for a sandbox: %s; have user namespaces allowed "
                    "(sysctl user.max_user_namespaces, kernel.unprivileged_userns_clone or "
                    "kernel.apparmor_restrict_unprivileged_userns), or mount and run this as root, "
                    "outside any container or chroot",
                    strerror(-result));
    mount_table_each(make_read_only, &(struct closing){volume, fault});
    return fault->kind == FAULT_NONE ? 0 : -ECANCELED;
}

int isolation_drop_capability(int number)
{
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3] = {0};

    if (syscall(SYS_capget, &header, sets))
        return -errno;
    sets[CAP_TO_INDEX(number)].effective &= ~CAP_TO_MASK(number);
    sets[CAP_TO_INDEX(number)].permitted &= ~CAP_TO_MASK(number);
    sets[CAP_TO_INDEX(number)].inheritable &= ~CAP_TO_MASK(number);
    return syscall(SYS_capset, &header, sets) ? -errno : 0;
}

int isolation_forbid_mounting(void)
{
    TRY(isolation_drop_capability(CAP_SYS_ADMIN));
    /* Or root would have it back at the next exec. */
    return prctl(PR_SET_NO_NEW_PRIVS, 1L, 0L, 0L, 0L) ? -errno : 0;
}

/* What a mount needs of this machine and its user: FUSE, and a key. */
#include "cli/doctor/checks.h"

#include "client-module/daemon/launch.h"
#include "common/text.h"
#include "object/version.h"

#include <fcntl.h>
#include <linux/capability.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/statvfs.h>
#include <sys/syscall.h>
#include <sys/xattr.h>

#define HELPER "fusermount3"

static bool may_call_mount(void)
{
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3] = {0};

    return syscall(SYS_capget, &header, sets) == 0 &&
           (sets[CAP_TO_INDEX(CAP_SYS_ADMIN)].effective & CAP_TO_MASK(CAP_SYS_ADMIN));
}

/* As libfuse does: where it was installed, and then along PATH. */
static bool find_helper(char out[PATH_MAX])
{
    const char *const lists[] = {"/bin:/usr/bin", getenv("PATH")};

    for (size_t i = 0; i < COUNT_OF(lists); i++)
        for (const char *at = lists[i]; at && *at; at += strspn(at, ":")) {
            const int length = (int)strcspn(at, ":");

            if (text_format(out, PATH_MAX, "%.*s/" HELPER, length, at) == 0 &&
                access(out, X_OK) == 0)
                return true;
            at += length;
        }
    return false;
}

static int check_helper(const char *path, struct fault *fault)
{
    struct statvfs disk;
    struct stat status;

    if (prctl(PR_CAPBSET_READ, CAP_SYS_ADMIN) == 0)
        return FAIL(fault, FAULT_DENIED,
                    "nothing here may mount, for lack of CAP_SYS_ADMIN; give that to this "
                    "container or service");
    if (stat(path, &status) == 0 && (status.st_uid != 0 || !(status.st_mode & S_ISUID)) &&
        getxattr(path, "security.capability", NULL, 0) < 0)
        return FAIL(fault, FAULT_DENIED,
                    "%.500s is not set-uid root; have root reinstall the package fuse3", path);
    if (prctl(PR_GET_NO_NEW_PRIVS, 0, 0, 0, 0) == 1 ||
        (statvfs(path, &disk) == 0 && (disk.f_flag & ST_NOSUID)))
        return FAIL(fault, FAULT_DENIED,
                    "%.500s cannot become root here, because of NoNewPrivileges or nosuid; mount "
                    "as root, or outside this sandbox",
                    path);
    return 0;
}

int check_fuse(struct diagnosis *diagnosis, struct fault *fault)
{
    char helper[PATH_MAX];

    TRY(launch_check_device(fault));
    if (may_call_mount())
        return diagnosis_conclude(diagnosis, 0, "/dev/fuse opens, and you may mount");
    if (!find_helper(helper))
        return FAIL(fault, FAULT_OTHER,
                    HELPER " is missing, and only root can mount without it; install the package "
                           "fuse3");
    TRY(check_helper(helper, fault));
    return diagnosis_conclude(diagnosis, 0, "/dev/fuse opens, and %.400s mounts for you", helper);
}

static bool has_key_to_try(struct credential_source source)
{
    if (credential_is_given(source))
        return true;
    AUTO_CLOSE int terminal = open("/dev/tty", O_RDWR | O_NOCTTY | O_CLOEXEC);

    return terminal >= 0;
}

static int open_root(const struct diagnosis *diagnosis, const struct keyring *keyring)
{
    AUTO(version_release) struct version *root = NULL;

    return version_accept(keyring, span_of(diagnosis->root, diagnosis->root_size),
                          (struct expected){.type = S_IFDIR}, &root);
}

int check_key(struct diagnosis *diagnosis, struct fault *fault)
{
    AUTO(keyring_free) struct keyring *keyring = NULL;
    const struct share *share = diagnosis->share;

    if (!has_key_to_try(*diagnosis->source))
        return diagnosis_conclude(diagnosis, NOT_CHECKED,
                                  "no terminal to ask on, and no option such as --passfile");
    TRY(share_open_record(share, span_of(diagnosis->record, diagnosis->record_size),
                          diagnosis->principal, &keyring, fault));
    const int result = open_root(diagnosis, keyring);
    if (result < 0)
        return volume_explain_root(NULL, result, share_volume_name(share), fault);
    return diagnosis_conclude(diagnosis, 0, "it opens the volume and its root directory");
}

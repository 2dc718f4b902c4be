#include "server/ceph.h"

#include "common/clock.h"
#include "common/files.h"
#include "common/text.h"
#include "server/process.h"

#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/stat.h>

#define MOUNT_ID_FILE "run/ceph.id"
#define MOUNT_UUID "rtnfs-mount-%016" PRIx64

enum {
    MOUNT_TEXT_BYTES = 96,
    MOUNT_TIMEOUT_S = 120, /* a dead server's claims on the folder can last for 60 */
    UNMOUNT_TIMEOUT_MS = 60000,
    RETRY_MS = 10,
};

/* Asks the kernel alone, so it answers whatever state the cluster is in. */
static bool is_mount_point(void)
{
    struct statx status;

    return statx(AT_FDCWD, SHARED_FOLDER, AT_STATX_DONT_SYNC, 0, &status) == 0 &&
           (status.stx_attributes & STATX_ATTR_MOUNT_ROOT);
}

static int link_config(const struct ceph_settings *ceph, struct fault *fault)
{
    if (access(ceph->config, R_OK))
        return FAIL(fault, FAULT_OTHER,
                    "cannot read %s: %s; name Ceph's configuration with --ceph-config, or as "
                    "ceph_config in " SETTINGS_FILE,
                    ceph->config, strerror(errno));
    TRY(folder_make("run", 0700, fault));
    return folder_link(CEPH_CONFIG, ceph->config, fault);
}

/* Each mount has a new one: an MDS aborts if it is asked for a uuid that two sessions have. */
static int make_mount_id(uint64_t *out, struct fault *fault)
{
    TRY(random_fill(out, sizeof *out));
    *out = *out >> (64 - CEPH_MOUNT_ID_BITS) | 1;
    return folder_write(MOUNT_ID_FILE, fault, "%016" PRIx64, *out);
}

int ceph_mount_id(uint64_t *out, struct fault *fault)
{
    AUTO_FREE char *text = NULL;

    TRY(folder_read(MOUNT_ID_FILE, MOUNT_TEXT_BYTES, &text, fault));
    *out = strtoull(text, NULL, 16);
    return 0;
}

static int launch(const struct ceph_settings *ceph, const char *path, bool attached,
                  struct process *out, struct fault *fault)
{
    char root[sizeof "--client_mountpoint=" + sizeof ceph->path];
    char file_system[sizeof "--client_fs=" + sizeof ceph->file_system];
    char metadata[MOUNT_TEXT_BYTES];
    uint64_t id;
    const char *const arguments[] = {
        "ceph-fuse", "-f", "--conf", CEPH_CONFIG, "--id", ceph->user, root, metadata,
        /* An evicted client must stay out. */
        "--client_reconnect_stale=false", "--client_mount_timeout=20",
        /* Or else it drops cached names by giving the unquoted mount point to a shell. */
        "--client_try_dentry_invalidate=true",
        "--log_file=", "--admin_socket=", "--pid_file=", SHARED_FOLDER,
        *ceph->file_system ? file_system : NULL, NULL};
    static const char *const environment[] = {"CEPH_ARGS=", NULL};

    TRY(make_mount_id(&id, fault));
    /* A silent client that holds up others may be evicted after the timeout, and not 300 s. */
    TRY(text_format(metadata, sizeof metadata, "--client_metadata=timeout=60,uuid=" MOUNT_UUID,
                    id));
    TRY(text_format(root, sizeof root, "--client_mountpoint=%s", path));
    TRY(text_format(file_system, sizeof file_system, "--client_fs=%s", ceph->file_system));
    return process_start(CEPH_DAEMON, &(struct program){"ceph-fuse", arguments, environment},
                         attached, out, fault);
}

static int fail_to_mount(const struct folder *folder, const char *path, off_t logged,
                         struct fault *fault)
{
    char words[256];

    ceph_abort();
    if (process_last_words(CEPH_DAEMON, logged, "ceph mount failed with ", words, sizeof words) &&
        strstr(words, "No such file")) {
        fault_set(fault, FAULT_OTHER, "CephFS has no folder %s; check the path and ceph_fs", path);
        return -ENOENT;
    }
    if (!*words)
        process_last_words(CEPH_DAEMON, logged, NULL, words, sizeof words);
    return FAIL(fault, FAULT_UNREACHABLE,
                "cannot mount %s of CephFS (%s); check that `ceph --conf %s --id %s mds stat` "
                "shows an active MDS, and that this user may write there",
                path, words, folder->settings.ceph.config, folder->settings.ceph.user);
}

int ceph_mount(const struct folder *folder, const char *path, bool attached, struct fault *fault)
{
    SCOPED(process_close) struct process fuse = PROCESS_NONE;
    const int64_t deadline_ns = clock_now_ns() + MOUNT_TIMEOUT_S * NS_PER_S;
    AUTO_CLOSE int device = open("/dev/fuse", O_RDWR | O_CLOEXEC);

    if (device < 0)
        return FAIL(
            fault, FAULT_OTHER,
            "cannot open /dev/fuse (%s), which a server on Ceph needs; run `modprobe fuse`, "
            "and under systemd use rtnfs-server-ceph@",
            strerror(errno));
    ceph_abort();
    TRY(link_config(&folder->settings.ceph, fault));
    TRY(folder_make("log", 0700, fault));
    TRY(folder_make(SHARED_FOLDER, 0700, fault));
    const off_t logged = process_log_size(CEPH_DAEMON);
    TRY(launch(&folder->settings.ceph, path, attached, &fuse, fault));
    while (!is_mount_point())
        if (process_ended(&fuse, RETRY_MS) || clock_now_ns() > deadline_ns)
            return fail_to_mount(folder, path, logged, fault);
    return 0;
}

int ceph_is_mounted(bool *out, struct fault *fault)
{
    SCOPED(process_close) struct process fuse = PROCESS_NONE;

    TRY(process_find(CEPH_DAEMON, &fuse, fault));
    *out = fuse.pid;
    if (fuse.pid && !is_mount_point() && !process_shares_mounts(&fuse))
        return FAIL(fault, FAULT_OTHER,
                    "the server has mounted CephFS in another mount namespace; run this command "
                    "there, with `nsenter --mount --target %d`",
                    fuse.pid);
    *out = *out && is_mount_point();
    return 0;
}

int ceph_evict(const struct folder *folder, const char *uuid, struct fault *fault)
{
    static const char *const environment[] = {"CEPH_ARGS=", NULL};
    const struct ceph_settings *ceph = &folder->settings.ceph;
    char program[PATH_MAX];
    const char *const arguments[] = {program,           CEPH_CONFIG, ceph->user,
                                     ceph->file_system, uuid,        NULL};

    TRY(installed_find("rtnfs-evict", "../server", program, fault));
    return program_run(&(struct program){"rtnfs-server", arguments, environment}, "", fault);
}

int ceph_evict_mount(const struct folder *folder, uint64_t id, struct fault *fault)
{
    char uuid[MOUNT_TEXT_BYTES];

    TRY(text_format(uuid, sizeof uuid, MOUNT_UUID, id));
    return ceph_evict(folder, uuid, fault);
}

int ceph_unmount(struct fault *fault)
{
    SCOPED(process_close) struct process fuse = PROCESS_NONE;
    bool mounted;

    TRY(ceph_is_mounted(&mounted, fault));
    TRY(process_find(CEPH_DAEMON, &fuse, fault));
    if (mounted && umount2(SHARED_FOLDER, UMOUNT_NOFOLLOW) && errno == EBUSY)
        return -EBUSY;
    const bool flushed = !mounted || process_ended(&fuse, UNMOUNT_TIMEOUT_MS);
    ceph_abort();
    return flushed ? 0
                   : FAIL(fault, FAULT_UNREACHABLE,
                          "ceph-fuse was killed, since Ceph did not answer it; see `ceph status`");
}

void ceph_abort(void)
{
    SCOPED(process_close) struct process fuse = PROCESS_NONE;
    struct fault unseen;

    if (process_find(CEPH_DAEMON, &fuse, &unseen) == 0)
        process_kill(&fuse);
    umount2(SHARED_FOLDER, MNT_DETACH | UMOUNT_NOFOLLOW);
}

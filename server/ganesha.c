#include "server/ganesha.h"

#include "common/clock.h"
#include "common/text.h"
#include "server/ceph.h"
#include "server/manage.h"
#include "server/metrics.h"
#include "server/policy.h"
#include "server/realm.h"
#include "server/reclaim_list.h"
#include "server/users.h"

#include <ctype.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <time.h>

/* LD_PRELOAD cannot quote a space or a colon, so libraries are loaded through links in here. */
#define PLUGINS "run/plugins"

enum {
    HEADER_XATTR_SIZE = 3584,
    EXPORT_PATH_MAX = 1000, /* Ganesha's log lines and name buffers cut a longer one */
    MAX_IO_SIZE = (4 << 20) - (64 << 10), /* with its call, it must fit a record of 4 MiB */
};

/* Our libraries, and where each lies in a build tree, seen from the rtnfs executable. */
static const struct library {
    const char *name;
    const char *built_in;
} libraries[] = {
    {"librtnfs-hook.so", "../ganesha-fsal/hook"},
    {"libfsalrtp.so", "../ganesha-fsal"},
    {"librtnfs-bind.so", "../ganesha-fsal/hook"},
#ifdef SANITIZER_RUNTIME
    {"librtnfs-dlopen.so", "../ganesha-fsal/hook"},
#endif
};

#ifdef SANITIZER_RUNTIME
#define PRELOAD_FIRST PLUGINS "/librtnfs-dlopen.so " SANITIZER_RUNTIME " "
#else
#define PRELOAD_FIRST ""
#endif

static int link_plugin(const char *name, const char *target, struct fault *fault)
{
    char link[PATH_MAX];

    TRY(text_format(link, sizeof link, PLUGINS "/%s", name));
    return folder_link(link, target, fault);
}

/* One of Ganesha's own FSALs, whose package has the same name. */
static int link_stock_plugin(const char *fsal, struct fault *fault)
{
    char path[PATH_MAX];

    TRY(text_format(path, sizeof path, GANESHA_PLUGINS "/libfsal%s.so", fsal));
    if (access(path, R_OK))
        return FAIL(fault, FAULT_OTHER, "%s is not installed; run `apt-get install nfs-ganesha-%s`",
                    path, fsal);
    return link_plugin(strrchr(path, '/') + 1, path, fault);
}

static int link_plugins(struct fault *fault)
{
    char path[PATH_MAX];

    TRY(folder_make(PLUGINS, 0700, fault));
    TRY(link_stock_plugin("vfs", fault));
    for (size_t i = 0; i < COUNT_OF(libraries); i++) {
        TRY(installed_find(libraries[i].name, libraries[i].built_in, path, fault));
        TRY(link_plugin(libraries[i].name, path, fault));
    }
    return folder_is_shared() ? link_stock_plugin("ceph", fault) : 0;
}

static int check_exportable(const struct folder *folder, const char *name, struct fault *fault)
{
    union {
        struct file_handle handle;
        char room[sizeof(struct file_handle) + MAX_HANDLE_SZ];
    } buffer = {.handle.handle_bytes = MAX_HANDLE_SZ};
    AUTO_CLOSE int directory = open(name, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    AUTO_CLOSE int reopened = -1;
    int mount_id;

    if (name_to_handle_at(AT_FDCWD, name, &buffer.handle, &mount_id, AT_SYMLINK_FOLLOW))
        return FAIL(fault, FAULT_OTHER,
                    "the file system of %s/%s cannot be exported (%s); use ext4 or XFS, and in a "
                    "container a volume rather than overlayfs",
                    folder->path, name, strerror(errno));
    reopened = open_by_handle_at(directory, &buffer.handle, O_RDONLY | O_CLOEXEC);
    if (reopened < 0)
        return FAIL(fault, FAULT_OTHER,
                    "cannot open %s/%s by handle (%s); give the server CAP_DAC_READ_SEARCH",
                    folder->path, name, strerror(errno));
    return 0;
}

static int check_xattrs(const struct folder *folder, struct fault *fault)
{
    static const uint8_t header[HEADER_XATTR_SIZE];
    AUTO_CLOSE int fd = open("export", O_TMPFILE | O_WRONLY | O_CLOEXEC, 0600);

    if (fd >= 0 && fsetxattr(fd, "user.rtnfs", header, sizeof header, 0) == 0)
        return 0;
    /* A full disk must not keep the server down, since clients need it to delete anything. */
    if ((errno == ENOSPC || errno == EDQUOT) && access(SETTINGS_FILE, F_OK) == 0)
        return 0;
    return FAIL(fault, FAULT_OTHER,
                "%s/export cannot hold a user xattr of %d bytes (%s); use XFS, or ext4 with 4 KiB "
                "blocks, with space to spare",
                folder->path, HEADER_XATTR_SIZE, strerror(errno));
}

static int check_path(const char *path, struct fault *fault)
{
    if (strlen(path) > EXPORT_PATH_MAX)
        return FAIL(fault, FAULT_USAGE, "the server's path is over %d bytes; use a shorter one",
                    EXPORT_PATH_MAX);
    for (const char *c = path; *c; c++)
        if (iscntrl((unsigned char)*c))
            return FAIL(fault, FAULT_USAGE, "the path %s has a control character; rename it", path);
    return 0;
}

int ganesha_prepare(const struct folder *folder, struct fault *fault)
{
    TRY(program_require("ganesha.nfsd", "nfs-ganesha nfs-ganesha-vfs", fault));
    TRY(check_path(folder->path, fault));
    TRY(link_plugins(fault));
    TRY(folder_make("journal", 0700, fault));
    /* On Ceph, a glance at the export would wait until a dead Ganesha has been fenced. */
    if (!folder_is_shared()) {
        TRY(folder_make("export", 01777, fault));
        TRY(check_exportable(folder, "export", fault));
        TRY(check_xattrs(folder, fault));
    }
    if (!folder->settings.plain)
        return 0;
    TRY(folder_make("plain", 01777, fault));
    return check_exportable(folder, "plain", fault);
}

struct served {
    unsigned id;
    const char *directory;
    const char *pseudo;
    const char *rules;
    bool encrypted;
};

static const struct served encrypted_export = {
    1, "export", "/rtnfs", "  SecType = krb5p;\n  Squash = Root_Squash;\n", true,
};

static const struct served plain_export = {
    2, "plain", "/plain", "  SecType = sys, krb5p;\n  Squash = No_Root_Squash;\n", false,
};

enum {
    EXPORT_TEXT_MAX = 2 * EXPORT_PATH_MAX + 1024,
    RTP_TEXT_MAX = 256,
};

/* The start of FSAL_RTP's block, up to where that of the FSAL below has begun. */
static int format_rtp(const struct settings *settings, char out[RTP_TEXT_MAX])
{
    const struct limits *limits = &settings->limits;
    char quota[QUOTA_TEXT_BYTES];

    quota_spell(limits->quota, quota);
    return text_format(
        out, RTP_TEXT_MAX,
        "Name = RTP; Journal = \"journal\";%s Quota = \"%s\"; Volumes_Per_User = %u; "
        "Opens_Per_User = %u; Locks_Per_User = %u; FSAL { ",
        *settings->ceph.path ? " Control = \"" MANAGE_FOLDER_ON_CEPH "\";" : "", quota,
        limits->volumes_per_user, limits->opens_per_user, limits->locks_per_user);
}

static int format_export(const struct folder *folder, const struct served *served,
                         char out[EXPORT_TEXT_MAX])
{
    char quoted[2 * EXPORT_PATH_MAX + 1];
    char *end = quoted;
    const struct ceph_settings *ceph = &folder->settings.ceph;
    char below[sizeof *ceph] = "Name = VFS;";
    char above[RTP_TEXT_MAX] = "";
    /* A plain export there would let anybody reach the keys, by guessing inode numbers. */
    const bool on_ceph = *ceph->path && served->encrypted;

    if (served->encrypted)
        TRY(format_rtp(&folder->settings, above));
    if (on_ceph)
        TRY(text_format(below, sizeof below,
                        *ceph->file_system ? "Name = CEPH; User_Id = \"%s\"; Filesystem = \"%s\";"
                                           : "Name = CEPH; User_Id = \"%s\";",
                        ceph->user, ceph->file_system));
    for (const char *c = on_ceph ? ceph->path : folder->path; *c; *end++ = *c++)
        if (*c == '"' || *c == '\\')
            *end++ = '\\';
    *end = '\0';
    return text_format(out, EXPORT_TEXT_MAX,
                       "EXPORT {\n"
                       "  Export_Id = %u;\n"
                       "  Path = \"%s/%s\";\n"
                       "  Pseudo = %s;\n"
                       "  Access_Type = RW;\n"
                       "  Protocols = 4;\n"
                       "  Transports = TCP;\n"
                       "  MaxRead = %d;\n"
                       "  MaxWrite = %d;\n"
                       "%s  FSAL { %s%s%s }\n}\n",
                       served->id, quoted, served->directory, served->pseudo, MAX_IO_SIZE,
                       MAX_IO_SIZE, served->rules, above, below, served->encrypted ? " }" : "");
}

/* With NLM enabled, Ganesha would sit out the grace period even with no client to wait for. */
static int configure(const struct folder *folder, struct fault *fault)
{
    const struct settings *settings = &folder->settings;
    char encrypted[EXPORT_TEXT_MAX] = "";
    char plain[EXPORT_TEXT_MAX] = "";

    TRY(format_export(folder, &encrypted_export, encrypted));
    if (settings->plain)
        TRY(format_export(folder, &plain_export, plain));
    TRY(folder_write("run/idmapd.conf", fault,
                     "[General]\nDomain = " REALM_HOST "\n[Translation]\nMethod = nsswitch\n"));
    return folder_write("run/ganesha.conf", fault,
                        "# Generated from " SETTINGS_FILE " at each start.\n"
                        "NFS_CORE_PARAM {\n"
                        "  Bind_Addr = %s;\n"
                        "  NFS_Port = %u;\n"
                        "  Protocols = 4;\n"
                        "  Enable_UDP = false;\n"
                        "  Enable_NLM = false;\n"
                        "  Enable_RQUOTA = false;\n"
                        "  Clustered = false;\n"
                        "  RPC_Max_Connections = 4096;\n"
                        "  RPC_Ioq_ThrdMax = 1024;\n"
                        "  " GANESHA_CORE_SETTINGS "\n"
                        "  Plugins_Dir = \"" PLUGINS "\";\n"
                        "}\n"
                        "NFS_KRB5 {\n"
                        "  PrincipalName = \"nfs@" REALM_HOST "\";\n"
                        "  KeytabPath = \"" REALM_KEYTAB "\";\n"
                        "  CCacheDir = \"run\";\n"
                        "}\n"
                        "NFSv4 {\n"
                        "  Lease_Lifetime = %u;\n"
                        "  Grace_Period = %u;\n"
                        "  RecoveryBackend = fs;\n"
                        "  RecoveryRoot = \"" RECOVERY_FOLDER "\";\n"
                        "  IdmapConf = \"run/idmapd.conf\";\n"
                        "  UseGetpwnam = false;\n"
                        "  Only_Numeric_Owners = true;\n"
                        "  " GANESHA_NFSV4_SETTINGS "\n"
                        "}\n"
                        "# Or else every malformed record from a stranger would be logged.\n"
                        "LOG { COMPONENTS { TIRPC = FATAL; } }\n"
                        "# FSAL_RTP bounds its own descriptors. These limits are for /plain.\n"
                        "MDCACHE {\n"
                        "  Dir_Chunk = 0;\n"
                        "  FD_LWMark_Percent = 10;\n"
                        "  FD_HWMark_Percent = 20;\n"
                        "  FD_Limit_Percent = 50;\n"
                        "}\n"
                        "%s%s%s",
                        settings->listen, settings->port + PORT_NFS, settings->lease_s,
                        settings->lease_s + settings->lease_s / 2,
                        *settings->ceph.path ? "CEPH { Ceph_Conf = \"" CEPH_CONFIG
                                               "\"; " GANESHA_CEPH_SETTINGS " }\n"
                                             : "",
                        encrypted, plain);
}

/* Ceph fences an older Ganesha of the same name, so a standby shares it and no other server does.
 */
static int name_node(char *setting, size_t capacity, struct fault *fault)
{
    AUTO_FREE char *name = NULL;

    if (folder_is_shared())
        TRY(folder_read(LEASE_FILE, HOST_NAME_MAX - 1, &name, fault));
    return text_format(setting, capacity, "RTNFS_NODE=%s", name ? name : "");
}

int ganesha_evict_dead(const struct folder *folder, struct fault *fault)
{
    SCOPED(process_close) struct process running = PROCESS_NONE;
    AUTO_FREE char *name = NULL;
    char uuid[2 * HOST_NAME_MAX];

    TRY(process_find("nfs", &running, fault));
    if (running.pid)
        return 0;
    TRY(folder_read(LEASE_FILE, HOST_NAME_MAX - 1, &name, fault));
    /* As FSAL_CEPH spells it. */
    TRY(text_format(uuid, sizeof uuid, "ganesha-%s-%04x", name, encrypted_export.id));
    return ceph_evict(folder, uuid, fault);
}

int ganesha_launch(const struct folder *folder, bool attached, struct process *out,
                   struct fault *fault)
{
    char epoch[24];
    char users[PATH_MAX];
    char node[2 * HOST_NAME_MAX];
    const char *const arguments[] = {"ganesha.nfsd", "-F",     "-f", "run/ganesha.conf",
                                     "-L",           "STDERR", "-p", "run/ganesha.pid",
                                     "-E",           epoch,    NULL};
    const char *const environment[] = {
        REALM_ENVIRONMENT,
        users,
        node,
        folder->settings.page_cache ? "RTNFS_PAGE_CACHE=yes" : "RTNFS_PAGE_CACHE=no",
        METRICS_ENVIRONMENT("nfs"),
        "RTNFS_POLICY=" POLICY_FOLDER,
        "LD_PRELOAD=" PRELOAD_FIRST PLUGINS "/librtnfs-hook.so " PLUGINS "/librtnfs-bind.so",
        /* Or else malloc maps, faults in and unmaps the buffer of every large request. */
        "MALLOC_MMAP_THRESHOLD_=16777216",
        "MALLOC_TRIM_THRESHOLD_=67108864",
        "MALLOC_TOP_PAD_=4194304",
        /* Or else it updates the machine's cache of disks, and joins the system's bus. */
        "BLKID_FILE=run/blkid.tab",
        "DBUS_SYSTEM_BUS_ADDRESS=unix:path=run/no-bus",
#ifdef SANITIZER_RUNTIME
        /* Ganesha itself frees little before it exits. */
        "ASAN_OPTIONS=verify_asan_link_order=0:detect_leaks=0",
        /* Its own locking is not ours to judge, and its atomics are invisible to the runtime. */
        "TSAN_OPTIONS=ignore_noninstrumented_modules=1:detect_deadlocks=0:report_mutex_bugs=0:"
        "report_destroy_locked=0:report_thread_leaks=0",
#endif
        NULL,
    };
    struct timespec now;

    /* The epoch is the write verifier, which must differ after even the quickest restart. */
    clock_gettime(CLOCK_REALTIME, &now);
    TRY(text_format(epoch, sizeof epoch, "%" PRId64, now.tv_sec * NS_PER_S + now.tv_nsec));
    TRY(text_format(users, sizeof users, "RTNFS_USERS=%s/" USERS_FILE, folder->path));
    TRY(name_node(node, sizeof node, fault));
    TRY(ganesha_prepare(folder, fault));
    TRY(configure(folder, fault));
    reclaim_list_merge();
    return process_start("nfs", &(struct program){"nfs-ganesha", arguments, environment}, attached,
                         out, fault);
}

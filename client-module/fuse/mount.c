#include "client-module/fuse/mount.h"

#include "client-module/fuse/admission.h"
#include "client-module/fuse/interrupts.h"
#include "client-module/fuse/key_lock.h"
#include "client-module/fuse/mount_point.h"
#include "client-module/fuse/node.h"
#include "client-module/fuse/notify.h"
#include "client-module/fuse/readahead.h"
#include "client-module/fuse/requests.h"
#include "client-module/fuse/workers.h"
#include "client-module/fuse/writeback.h"
#include "common/clock.h"
#include "common/log.h"
#include "common/pool.h"
#include "common/text.h"

#include <limits.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/param.h>

enum {
    WORKERS_MAX = 2048, /* one is held by each request that waits out an outage */
    WORKERS_IDLE = 16,
    BACKGROUND_REQUESTS = 64,
};

void reply_result(fuse_req_t request, int result)
{
    /* These have meanings of our own, and another to the kernel or to programs. */
    bool internal = result == -EAGAIN || result == -ERESTART || result == -EBADMSG ||
                    result == -EPROTO || result == -EPROTONOSUPPORT || result == -ENOSYS ||
                    result == STORE_DAMAGED || result < -EHWPOISON;

    counters_add_denial(&mount_of(request)->counters, result);
    if (store_is_denial(result))
        result = -EACCES;
    fuse_reply_err(request, internal ? EIO : -result);
}

static void on_init(void *argument, struct fuse_conn_info *connection)
{
    struct mount *mount = argument;

    /* No writeback cache: it would flush whole pages over other clients' bytes. */
    connection->want =
        connection->capable & (FUSE_CAP_ASYNC_READ | FUSE_CAP_ASYNC_DIO | FUSE_CAP_POSIX_LOCKS |
                               FUSE_CAP_FLOCK_LOCKS | FUSE_CAP_DONT_MASK | FUSE_CAP_READDIRPLUS |
                               (mount->kernel_checks ? FUSE_CAP_POSIX_ACL : 0));
    connection->max_write = STORE_IO_BYTES_MAX;
    connection->max_background = BACKGROUND_REQUESTS;
    connection->congestion_threshold = BACKGROUND_REQUESTS * 3 / 4;
    connection->time_gran = 1;
}

/* While mounting, libfuse's complaint goes into the fault rather than the log. */
static _Thread_local bool quiet_libfuse;
static _Thread_local char libfuse_said[512];

static void __attribute__((format(printf, 2, 0)))
on_libfuse_log(enum fuse_log_level level, const char *format, va_list arguments)
{
    (void)vsnprintf(libfuse_said, sizeof libfuse_said, format, arguments);
    libfuse_said[strcspn(libfuse_said, "\n")] = '\0';
    if (level <= FUSE_LOG_WARNING && !quiet_libfuse)
        log_warning("%s", libfuse_said);
}

static int make_arguments(const struct mount_settings *settings, struct fuse_args *out)
{
    AUTO_FREE char *options = NULL;
    char source[PATH_MAX];

    TRY(text_format(source, sizeof source, "fsname=%s", settings->source));
    if (fuse_opt_add_opt(&options, "subtype=rtnfs,noatime") ||
        fuse_opt_add_opt_escaped(&options, source) ||
        fuse_opt_add_opt(&options, settings->read_only ? "ro" : "rw") ||
        (settings->dev && fuse_opt_add_opt(&options, "dev")) ||
        (settings->suid && fuse_opt_add_opt(&options, "suid")) ||
        (settings->noexec && fuse_opt_add_opt(&options, "noexec")) ||
        (settings->allow_other && fuse_opt_add_opt(&options, "allow_other,default_permissions")) ||
        fuse_opt_add_arg(out, "rtnfs") || fuse_opt_add_arg(out, "-o") ||
        fuse_opt_add_arg(out, options))
        return -ENOMEM;
    return 0;
}

static int make_session(struct mount *mount, const struct mount_settings *settings)
{
    SCOPED(fuse_opt_free_args) struct fuse_args arguments = FUSE_ARGS_INIT(0, NULL);
    struct fuse_lowlevel_ops ops = {.init = on_init};

    names_register(&ops);
    attributes_register(&ops);
    xattrs_register(&ops);
    listing_register(&ops);
    files_register(&ops);
    io_register(&ops);
    locks_register(&ops);
    TRY(make_arguments(settings, &arguments));
    mount->session = fuse_session_new(&arguments, &ops, sizeof ops, mount);
    return mount->session ? 0 : -EINVAL;
}

static int set_up(struct mount *mount, const struct mount_settings *settings)
{
    TRY(node_table_new(mount));
    TRY(admission_new(mount, settings->idle_ns));
    TRY(key_lock_new(mount, settings));
    TRY(listings_new(mount));
    TRY(writeback_new(mount));
    TRY(readahead_new(mount));
    TRY(mount_point_new(mount));
    TRY(make_session(mount, settings));
    TRY(notify_new(mount, settings->cache_bytes));
    TRY(interrupts_new(mount));
    return locks_new(mount);
}

int mount_new(struct store *store, const struct mount_settings *settings, struct mount **out,
              struct fault *fault)
{
    AUTO(mount_free) struct mount *mount = malloc(sizeof *mount);
    int result = -ENOMEM;

    fuse_set_log_func(on_libfuse_log);
    if (mount) {
        *mount = (struct mount){
            .store = store,
            .unlisted = settings->unlisted,
            .unlisted_name = settings->unlisted_name,
            .uid = geteuid(),
            .gid = getegid(),
            .kernel_checks = settings->allow_other,
            .keeps_umask = settings->keeps_umask,
        };
        result = set_up(mount, settings);
    }
    if (result < 0)
        return FAIL(fault, FAULT_OTHER, "cannot start the mount: %s; try again", strerror(-result));
    quiet_libfuse = true;
    result = fuse_session_mount(mount->session, settings->mount_point);
    quiet_libfuse = false;
    if (result != 0)
        return FAIL(
            fault, FAULT_OTHER,
            "FUSE refused to mount %s%s%s; check that you may write to it and to /dev/fuse%s",
            settings->mount_point, *libfuse_said ? ": " : "", libfuse_said,
            settings->allow_other ? ", and that /etc/fuse.conf has user_allow_other" : "");
    result = interrupts_attach(mount);
    if (result < 0)
        return FAIL(fault, FAULT_OTHER, "cannot start the mount: %s; try again", strerror(-result));
    *out = TAKE(mount);
    return 0;
}

static void ignore_signal(int number)
{
    (void)number;
}

static void mask_signal(int how, int number)
{
    sigset_t set;

    sigemptyset(&set);
    sigaddset(&set, number);
    pthread_sigmask(how, &set, NULL);
}

struct serving {
    struct mount *mount;
    pthread_t main_thread;
    _Atomic bool ended;
    int result;
};

static void *run_loop(void *argument)
{
    struct serving *serving = argument;
    struct fuse_loop_config *config = fuse_loop_cfg_create();

    serving->result = -ENOMEM;
    if (config) {
        mask_signal(SIG_UNBLOCK, SIGNAL_WAKE);
        fuse_loop_cfg_set_max_threads(config, WORKERS_MAX);
        fuse_loop_cfg_set_idle_threads(config, WORKERS_IDLE);
        serving->result = fuse_session_loop_mt(serving->mount->session, config);
        fuse_loop_cfg_destroy(config);
    }
    serving->ended = true;
    pthread_kill(serving->main_thread, SIGNAL_WAKE);
    return NULL;
}

/*
 * Our own threads can be waiting in the kernel for a request to be answered, so they must stop
 * while the workers still run. libfuse's own signal handlers would stop the workers first.
 */
int mount_serve(struct mount *mount)
{
    static const int endings[] = {SIGTERM, SIGINT, SIGHUP, SIGNAL_WAKE};
    struct serving serving = {.mount = mount, .main_thread = pthread_self()};
    sigset_t awaited;
    pthread_t loop;
    int number = SIGNAL_WAKE;

    sigemptyset(&awaited);
    for (size_t i = 0; i < COUNT_OF(endings); i++)
        sigaddset(&awaited, endings[i]);
    pthread_sigmask(SIG_BLOCK, &awaited, NULL);
    sigaction(SIGNAL_WAKE, &(struct sigaction){.sa_handler = ignore_signal}, NULL);
    thread_wipe_stack(); /* of what opening the store left there */
    TRY(key_lock_start(mount));
    TRY(thread_start(&loop, run_loop, &serving));
    while (number == SIGNAL_WAKE && !serving.ended)
        sigwait(&awaited, &number);
    writeback_watch(mount);
    mount->store->ops->stop_waiting(mount->store);
    key_lock_stop(mount);
    if (!serving.ended && !admission_refusal(mount))
        admission_close(mount, -ENOTCONN);
    notify_stop(mount);
    locks_stop(mount);
    while (!serving.ended) {
        fuse_session_exit(mount->session);
        pthread_kill(loop, SIGNAL_WAKE);
        sigtimedwait(&awaited, NULL, &(struct timespec){.tv_nsec = 10 * NS_PER_MS});
    }
    pthread_join(loop, NULL);
    /* A read that races with the unmount gets this in place of ENODEV. */
    return serving.result == -ECONNABORTED ? 0 : MIN(serving.result, 0);
}

int mount_drain(struct mount *mount)
{
    return writeback_drain(mount);
}

void mount_free(struct mount *mount)
{
    key_lock_stop(mount);
    notify_stop(mount);
    locks_stop(mount);
    readahead_stop(mount);
    interrupts_stop(mount);
    if (mount->session)
        fuse_session_unmount(mount->session);
    files_close_all(mount);
    listings_free(mount);
    writeback_free(mount);
    readahead_free(mount);
    mount_point_free(mount);
    node_table_free(mount);
    if (mount->session)
        fuse_session_destroy(mount->session);
    notify_free(mount);
    interrupts_free(mount);
    locks_free(mount);
    key_lock_free(mount);
    admission_free(mount);
    free(mount);
}

/* Without its keys a mount has nothing to write, or no way to write it. */
static int unless_locked(int result)
{
    return result == -ENOKEY || result == -EKEYREVOKED ? 0 : result;
}

static void sync_file(struct file *file, void *argument)
{
    int *first_failure = argument;
    int result = unless_locked(file->mount->store->writes_durably ? writeback_finish(file)
                                                                  : writeback_sync(file));

    if (*first_failure == 0 && result != -ESTALE)
        *first_failure = result;
}

int mount_sync(struct mount *mount)
{
    int result = 0;

    if (key_lock_state(mount) != MOUNT_LOCKED)
        file_each(mount, sync_file, &result);
    return result ?: store_drain(mount->store);
}

bool mount_is_attached(struct mount *mount)
{
    struct pollfd device = {.fd = fuse_session_fd(mount->session)};

    return poll(&device, 1, 0) == 0; /* only an error can be reported */
}

static void count_file(struct file *file, void *argument)
{
    struct mount_status *status = argument;
    struct unwritten unwritten;

    update_queue_unwritten(file->node->object, &unwritten);
    status->unwritten_bytes += unwritten.bytes;
    status->open_files++;
}

void mount_status(struct mount *mount, struct mount_status *out)
{
    *out = (struct mount_status){.state = key_lock_state(mount)};
    file_each(mount, count_file, out);
}

void mount_write_metrics(struct mount *mount, struct metrics *metrics)
{
    counters_write(&mount->counters, metrics);
}

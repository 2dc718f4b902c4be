#include "server/daemons.h"

#include "common/clock.h"
#include "common/log.h"
#include "server/backup.h"
#include "server/ceph.h"
#include "server/ganesha.h"
#include "server/policy.h"
#include "server/probe.h"
#include "server/realm.h"
#include "server/site.h"
#include "server/spare_room.h"
#include "server/supervisor.h"
#include "server/users.h"

#include <poll.h>
#include <signal.h>
#include <sys/pidfd.h>
#include <sys/wait.h>

enum {
    START_TIMEOUT_S = 60,
    PORT_TIMEOUT_MS = 500,
    RETRY_MS = 10,
};

static int find_pid(const char *name, pid_t *out, struct fault *fault)
{
    SCOPED(process_close) struct process process = PROCESS_NONE;

    TRY(process_find(name, &process, fault));
    *out = process.pid;
    return 0;
}

/* It has no port, so it counts as started once it holds its name. */
static int keeper_launch(const struct folder *folder, bool attached, struct process *out,
                         struct fault *fault)
{
    static const char *const environment[] = {NULL};
    char program[PATH_MAX];
    const char *const arguments[] = {program, NULL};

    TRY(installed_find("rtnfs-keeper", "../server", program, fault));
    TRY(process_start("keeper", &(struct program){"rtnfs-server", arguments, environment}, attached,
                      out, fault));
    for (pid_t pid = 0; !pid;) {
        if (process_ended(out, RETRY_MS))
            return FAIL(fault, FAULT_OTHER, "the keeper ended as it started; see %s/log/keeper.log",
                        folder->path);
        TRY(find_pid("keeper", &pid, fault));
    }
    return 0;
}

static bool wants_kdc(const struct settings *settings)
{
    return settings->kdc;
}

static bool wants_ganesha(const struct settings *settings)
{
    return settings->ganesha;
}

static bool wants_keeper(const struct settings *settings)
{
    return *settings->ceph.path;
}

/* In the order of starting. */
static const struct daemon {
    const char *name;
    enum port_offset port;
    bool dispensable; /* the others are of use without it */
    int (*launch)(const struct folder *, bool attached, struct process *, struct fault *);
    int (*probe)(const struct folder *, struct fault *); /* NULL if it has no port */
    const char *last_words; /* what its log has before a fatal message, with cause and remedy */
    bool (*wanted)(const struct settings *); /* NULL if every server has it */
} daemons[] = {
    {"kdc", PORT_KDC, false, kdc_launch, probe_kdc, NULL, wants_kdc},
    {"policy", PORT_POLICY, true, policy_launch, probe_policy, "rtnfs: ", NULL},
    {"nfs", PORT_NFS, false, ganesha_launch, probe_nfs, ":FSAL :FATAL :", wants_ganesha},
    {"keeper", .launch = keeper_launch, .wanted = wants_keeper},
};

_Static_assert(COUNT_OF(daemons) == DAEMON_COUNT, "a status has room for each daemon");

static bool is_wanted(const struct folder *folder, const struct daemon *daemon)
{
    return !daemon->wanted || daemon->wanted(&folder->settings);
}

/* The daemons that this command has started, by their place in the table. */
struct children {
    struct process of[DAEMON_COUNT];
};

static struct children children_none(void)
{
    struct children children;

    for (size_t i = 0; i < DAEMON_COUNT; i++)
        children.of[i] = (struct process)PROCESS_NONE;
    return children;
}

static void children_close(struct children *children)
{
    for (size_t i = 0; i < DAEMON_COUNT; i++)
        process_close(&children->of[i]);
}

static void children_stop(const struct children *children)
{
    struct fault fault;

    for (size_t i = DAEMON_COUNT; i-- > 0;)
        if (process_stop(&children->of[i], &fault) < 0)
            log_error("%s", fault.text);
}

/* Returns -ESRCH if the process ends first. */
static int await_answer(const struct folder *folder, const struct daemon *daemon,
                        const struct process *process, struct fault *fault)
{
    int64_t deadline_ns = clock_now_ns() + START_TIMEOUT_S * NS_PER_S;
    int result;

    while ((result = daemon->probe(folder, fault)) == -EAGAIN) {
        if (process_ended(process, RETRY_MS))
            return -ESRCH;
        if (clock_now_ns() > deadline_ns)
            return FAIL(fault, FAULT_OTHER,
                        "the %s daemon does not answer on port %u; stop the server if its "
                        "settings have changed, or else see %s/log/%s.log",
                        daemon->name, folder->settings.port + daemon->port, folder->path,
                        daemon->name);
    }
    TRY(probe_bound_address(folder, daemon->port, fault));
    return result;
}

/* A daemon that has just been killed gives up its lock a moment before its port. */
static int await_port(const struct folder *folder, enum port_offset port, struct fault *fault)
{
    struct fault busy;

    for (int waited_ms = 0; waited_ms < PORT_TIMEOUT_MS; waited_ms += RETRY_MS) {
        if (probe_port_free(folder, port, &busy) == 0)
            return 0;
        poll(NULL, 0, RETRY_MS);
    }
    return probe_port_free(folder, port, fault);
}

/* Quotes what the daemon has logged as fatal since the offset. */
static int fail_to_start(const struct folder *folder, const struct daemon *daemon, off_t since,
                         struct fault *fault)
{
    char words[sizeof fault->text];

    if (daemon->last_words &&
        process_last_words(daemon->name, since, daemon->last_words, words, sizeof words))
        return FAIL(fault, FAULT_OTHER, "%s", words);
    return FAIL(fault, FAULT_OTHER, "the %s daemon ended as it started; see %s/log/%s.log",
                daemon->name, folder->path, daemon->name);
}

static int start_one(const struct folder *folder, const struct daemon *daemon, bool attached,
                     struct process *child, struct fault *fault)
{
    SCOPED(process_close) struct process running = PROCESS_NONE;
    int result;

    TRY(process_find(daemon->name, &running, fault));
    if (running.pid && attached)
        return FAIL(fault, FAULT_OTHER, "the server in %s is already running; stop it first",
                    folder->path);
    if (!daemon->probe)
        return running.pid ? 0 : daemon->launch(folder, attached, child, fault);
    result = running.pid ? await_answer(folder, daemon, &running, fault) : -ESRCH;
    if (result != -ESRCH)
        return result;
    TRY(await_port(folder, daemon->port, fault));
    const off_t logged = process_log_size(daemon->name);
    TRY(daemon->launch(folder, attached, child, fault));
    result = await_answer(folder, daemon, child, fault);
    return result == -ESRCH ? fail_to_start(folder, daemon, logged, fault) : result;
}

static int start_all(const struct folder *folder, bool attached, struct children *children,
                     struct fault *fault)
{
    struct fault missing = {0};
    struct fault warning;
    int result = 0;

    /* It could also be damage to an only volume, whose repair needs the server. */
    if (!folder_is_shared() && backup_check_xattrs(folder, &warning) < 0)
        log_warning("%s", warning.text);
    spare_room_release();
    TRY(folder_make("log", 0700, fault));
    TRY(realm_configure(folder, fault));
    TRY(policy_prepare(fault));
    TRY(site_check_keys(fault));
    for (size_t i = 0; i < DAEMON_COUNT && result == 0; i++) {
        if (!is_wanted(folder, &daemons[i]))
            continue;
        result = start_one(folder, &daemons[i], attached, &children->of[i], fault);
        if (result < 0 && daemons[i].dispensable && !attached) {
            missing = *fault;
            result = process_stop(&children->of[i], fault);
        }
    }
    if (result < 0)
        children_stop(children);
    spare_room_take();
    if (result == 0 && missing.kind != FAULT_NONE)
        return FAIL(fault, missing.kind,
                    "the server runs, but refuses files that have rules: %.900s", missing.text);
    return result;
}

int daemons_start(const struct folder *folder, struct fault *fault)
{
    SCOPED(children_close) struct children children = children_none();
    struct fault mistake = {0};

    TRY(start_all(folder, false, &children, fault));
    if (users_check(&mistake) < 0)
        return FAIL(fault, mistake.kind, "the server runs, but refuses some users: %.900s",
                    mistake.text);
    return 0;
}

int daemons_stop(struct fault *fault)
{
    for (size_t i = DAEMON_COUNT; i-- > 0;) {
        SCOPED(process_close) struct process process = PROCESS_NONE;

        TRY(process_find(daemons[i].name, &process, fault));
        int result = process_stop(&process, fault);
        /* It waits for a cluster that does not answer. */
        if (result < 0 && folder_is_shared())
            daemons_kill();
        if (result < 0 && !process_ended(&process, 0))
            return result;
    }
    spare_room_take();
    return 0;
}

void daemons_kill(void)
{
    SCOPED(children_close) struct children found = children_none();
    struct fault unseen;

    /* One that waits for the mount cannot die before the mount does. */
    for (size_t i = 0; i < DAEMON_COUNT; i++)
        if (process_find(daemons[i].name, &found.of[i], &unseen) == 0 && found.of[i].pid)
            pidfd_send_signal(found.of[i].pidfd, SIGKILL, NULL, 0);
    ceph_abort();
    for (size_t i = 0; i < DAEMON_COUNT; i++)
        process_kill(&found.of[i]);
}

bool daemons_any_running(void)
{
    struct fault unseen;

    for (size_t i = 0; i < DAEMON_COUNT; i++) {
        SCOPED(process_close) struct process process = PROCESS_NONE;

        if (process_find(daemons[i].name, &process, &unseen) < 0 || process.pid)
            return true;
    }
    return false;
}

/* Returns the place of a child that has ended, or -1 once we are told to stop. */
static int await_end(const struct children *children, const sigset_t *signals, int *status)
{
    for (;;) {
        int number = sigwaitinfo(signals, NULL);

        if (number > 0 && number != SIGCHLD)
            return -1;
        for (int i = 0; i < DAEMON_COUNT; i++)
            if (children->of[i].pid && waitpid(children->of[i].pid, status, WNOHANG) > 0)
                return i;
    }
}

/* Files without rules must not suffer for a crash of the policy service. */
static bool revive(const struct folder *folder, const struct daemon *daemon, struct process *child)
{
    struct fault fault = {0};

    if (!daemon->dispensable)
        return false;
    log_warning("the %s daemon died; starting it again", daemon->name);
    process_close(child);
    if (start_one(folder, daemon, true, child, &fault) == 0)
        return true;
    log_error("%s", fault.text);
    return false;
}

int daemons_run(const struct folder *folder, struct fault *fault)
{
    SCOPED(children_close) struct children children = children_none();
    const sigset_t signals = supervisor_block_signals();
    struct fault mistake = {0};
    int status = 0;
    int ended;

    TRY(start_all(folder, true, &children, fault));
    if (users_check(&mistake) < 0)
        log_warning("some users are refused: %s", mistake.text);
    folder_unlock(folder);
    log_info("serving %s on %s, port %u", folder->path, folder->settings.listen,
             folder->settings.port);
    supervisor_notify("Serving");
    do
        ended = await_end(&children, &signals, &status);
    while (ended >= 0 && status != 0 && revive(folder, &daemons[ended], &children.of[ended]));
    children_stop(&children);
    spare_room_take();
    if (ended >= 0 && status != 0)
        return FAIL(fault, FAULT_OTHER, "the %s daemon died; see %s/log/%s.log, and start again",
                    daemons[ended].name, folder->path, daemons[ended].name);
    return 0;
}

int daemons_status(const struct folder *folder, struct server_status *out, struct fault *fault)
{
    pid_t standby;

    TRY(find_pid(STANDBY_DAEMON, &standby, fault));
    out->is_standby = standby != 0;
    for (size_t i = 0; i < DAEMON_COUNT; i++) {
        out->daemons[i] = (struct daemon_status){.name = daemons[i].name,
                                                 .is_wanted = is_wanted(folder, &daemons[i]),
                                                 .has_port = daemons[i].probe != NULL};
        TRY(find_pid(daemons[i].name, &out->daemons[i].pid, fault));
    }
    return 0;
}

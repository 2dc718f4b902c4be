/*
 * rtnfs-keeper, a daemon of a server on Ceph. If Ganesha dies it ends the rest, so that a standby
 * can have the lease. If the lease is lost it kills them all. Meanwhile it sends the heartbeat.
 */
#include "common/log.h"
#include "server/backup.h"
#include "server/ceph.h"
#include "server/daemons.h"
#include "server/heartbeat.h"
#include "server/lease.h"
#include "server/process.h"

#include <signal.h>
#include <string.h>
#include <sys/file.h>

enum {
    CHECK_MS = 1000
};

static void leave(int number)
{
    (void)number;
    _exit(0);
}

/* Ceph answers each flock itself, and refuses a client that it has evicted. */
static int check_lease(void)
{
    return flock(LEASE_FD, LOCK_SH | LOCK_NB) ? -errno : 0;
}

static void end_backup(void)
{
    SCOPED(process_close) struct process backup = PROCESS_NONE;
    struct fault fault;

    if (process_find(BACKUP_DAEMON, &backup, &fault) < 0 || !backup.pid)
        return;
    log_warning("ending a backup, which would keep any server from starting; make it again");
    if (process_stop(&backup, &fault) < 0)
        log_error("%s", fault.text);
}

/* Returns with the folder locked, once there is no Ganesha or no lease. */
static int watch(const struct folder *folder, struct fault *fault)
{
    for (;;) {
        SCOPED(process_close) struct process nfs = PROCESS_NONE;

        /* Under the lock, since `start` may be bringing a new Ganesha. */
        TRY(folder_lock(folder, fault));
        TRY(process_find("nfs", &nfs, fault));
        if (!nfs.pid || check_lease() < 0)
            return 0;
        folder_unlock(folder);
        while (!process_ended(&nfs, CHECK_MS))
            if (check_lease() < 0)
                process_kill(&nfs);
        end_backup();
    }
}

/* The server is safe without one, since Ceph evicts a hung machine in the end. */
static void start_heartbeat(void)
{
    struct fault fault = {0};
    uint64_t mount_id = 0;
    const int result = ceph_mount_id(&mount_id, &fault) ?: heartbeat_start(mount_id);

    if (result < 0)
        log_warning("cannot send a heartbeat (%s), so taking over from this server will be slow; "
                    "restart it",
                    *fault.text ? fault.text : strerror(-result));
}

static int keep(struct folder *folder, struct fault *fault)
{
    TRY(folder_enter(folder, ".", fault));
    start_heartbeat();
    TRY(watch(folder, fault));
    int result = check_lease();
    if (result < 0) {
        daemons_kill();
        return FAIL(fault, FAULT_OTHER,
                    "the lease is lost (%s), so the server has stopped; see `ceph status`, and "
                    "start it again unless a standby serves",
                    strerror(-result));
    }
    log_info("Ganesha has ended; stopping the rest, so that a standby can start");
    TRY(daemons_stop(fault));
    heartbeat_stop();
    folder->lease = LEASE_FD;
    return lease_release(folder, fault);
}

int main(void)
{
    SCOPED(folder_close) struct folder folder = FOLDER_CLOSED;
    struct fault fault = {0};

    (void)signal(SIGTERM, leave);
    if (keep(&folder, &fault) == 0)
        return 0;
    log_error("%s", fault.text);
    return FAULT_OTHER;
}

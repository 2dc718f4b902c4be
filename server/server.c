#include "server/server.h"

#include "common/log.h"
#include "server/daemons.h"
#include "server/ganesha.h"
#include "server/lease.h"
#include "server/policy.h"
#include "server/site.h"
#include "server/supervisor.h"

#include <string.h>

int server_open(struct folder *folder, const char *path, struct fault *fault)
{
    struct fault failure = {0};

    TRY(folder_load(folder, path, fault));
    TRY(lease_take(folder, fault));
    if (folder_is_shared() && ganesha_evict_dead(folder, &failure) < 0)
        log_warning("if Ganesha was killed, this may wait for five minutes: %s", failure.text);
    return 0;
}

void server_close(struct folder *folder)
{
    struct fault fault;

    if (folder->fd >= 0 && lease_release(folder, &fault) < 0)
        log_warning("%s", fault.text);
    folder_close(folder);
}

static int load_to_serve(struct folder *folder, const char *path, struct fault *fault)
{
    TRY(folder_load(folder, path, fault));
    return folder_is_shared() ? settings_check_ceph_user(&folder->settings, fault) : 0;
}

int server_start(const char *path, struct fault *fault)
{
    SCOPED(server_close) struct folder folder = FOLDER_CLOSED;

    TRY(load_to_serve(&folder, path, fault));
    TRY(lease_take_over(&folder, fault));
    return daemons_start(&folder, fault);
}

int server_run(const char *path, struct fault *fault)
{
    SCOPED(server_close) struct folder folder = FOLDER_CLOSED;

    TRY(load_to_serve(&folder, path, fault));
    supervisor_block_signals();
    int result = lease_await(&folder, fault);
    TRY(result);
    if (result != LEASE_GIVEN_UP)
        return daemons_run(&folder, fault);
    return 0;
}

int server_stop(const char *path, struct fault *fault)
{
    SCOPED(process_close) struct process standby = PROCESS_NONE;
    SCOPED(folder_close) struct folder folder = FOLDER_CLOSED;

    TRY(folder_open(&folder, path, fault));
    TRY(lease_break_in(&folder, fault));
    TRY(process_find(STANDBY_DAEMON, &standby, fault));
    TRY(process_stop(&standby, fault));
    TRY(daemons_stop(fault));
    return lease_release(&folder, fault);
}

int server_replace_keys(const char *keytab, struct fault *fault)
{
    TRY(site_replace_keys(keytab, fault));
    /* It is copied again from kdc/. */
    if (unlink(POLICY_FOLDER "/keytab") && errno != ENOENT)
        return FAIL(fault, FAULT_OTHER,
                    "cannot replace the server's " POLICY_FOLDER "/keytab: %s; check its disk",
                    strerror(errno));
    return policy_prepare(fault);
}

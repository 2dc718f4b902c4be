/*
 * What the hook does as it loads, and what it offers to FSAL_RTP. docs/reference/hook.md has the
 * rest.
 */
#include "ganesha-fsal/compat.h"

#include "common/log.h"
#include "ganesha-fsal/hook/counters.h"
#include "ganesha-fsal/hook/interpose.h"
#include "ganesha-fsal/hook/service/access.h"
#include "ganesha-fsal/hook/service/service.h"
#include "ganesha-fsal/hook/service/users.h"
#include "ganesha-fsal/hook/tuning/credentials.h"
#include "ganesha-fsal/hook/version.h"
#include "rpcsec_gss/acceptor.h"

EXPORTED const struct hook rtnfs_hook = {
    .version = HOOK_VERSION,
    .request = service_request,
    .opcode = service_opcode,
    .position = service_position,
    .restrict_export = access_restrict_export,
    .hold_credentials = credentials_hold,
    .name_uid = users_name_uid,
    .note_read_only = counters_note_read_only,
    .note_no_descriptor = counters_note_no_descriptor,
};

static void log_to_ganesha(enum log_level level, const char *line)
{
    LogAtLevel(COMPONENT_DISPATCH, level == LOG_LEVEL_ERROR ? NIV_CRIT : NIV_WARN, "%s", line);
}

__attribute__((constructor)) static void start(void)
{
    version_check();
    if (!version_is_ganesha())
        return;
    if (acceptor_keep_replay_cache_in_memory() < 0)
        log_warning("Kerberos's replay cache stays on disk, so mounts fail while that is full");
    log_set_sink(log_to_ganesha);
}

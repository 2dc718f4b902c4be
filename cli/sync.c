/* rtnfs sync: waits until the server has everything. */
#include "cli/command.h"
#include "cli/options.h"
#include "client-module/daemon/control.h"
#include "client-module/daemon/unmount.h"
#include "common/log.h"

static json_int_t count_in(const json_t *status, const char *key)
{
    return json_integer_value(json_object_get(status, key));
}

int command_sync(int argc, char **argv, struct fault *fault)
{
    const struct usage usage = {
        .command = "sync",
        .arguments = "MNT",
        .summary = "Waits until all that was done in MNT is durable on the server.",
    };
    AUTO(json_decref) json_t *status = NULL;
    struct mount_entry mount;
    const char *path;

    TRY(options_parse(&usage, argc, argv, &path, fault));
    TRY(mount_table_find_own(path, &mount, fault));
    TRY(control_status(&mount, &status, fault));
    TRY(unmount_sync(&mount, fault));
    json_decref(TAKE(status));
    TRY(control_status(&mount, &status, fault));
    if (count_in(status, "held_operations") || count_in(status, "damaged_spools"))
        return FAIL(fault, FAULT_OTHER,
                    "this machine holds changes to '%.500s' that could not be delivered; see "
                    "'rtnfs status' for why, and 'rtnfs spool list'",
                    mount.path);
    if (json_is_string(json_object_get(status, "ledger_error")))
        log_warning("%s", json_string_value(json_object_get(status, "ledger_error")));
    if (count_in(status, "conflict_count"))
        log_warning("'%s' has had conflicts, in which both sides were kept; see 'rtnfs status'",
                    mount.path);
    return 0;
}

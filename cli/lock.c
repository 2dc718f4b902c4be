/* rtnfs lock and unlock: have a mount's daemon forget its keys, and give them back. */
#include "cli/command.h"
#include "cli/credential/source.h"
#include "cli/options.h"
#include "client-module/daemon/control_wait.h"
#include "client-module/share/share.h"
#include "common/log.h"

#include <string.h>

static int find_volume(const char *path, struct mount_entry *mount, bool *is_unlocked,
                       struct fault *fault)
{
    AUTO(json_decref) json_t *status = NULL;
    const char *state;

    TRY(mount_table_find_own(path, mount, fault));
    TRY(control_status(mount, &status, fault));
    state = json_string_value(json_object_get(status, "lock_state"));
    if (!state)
        return FAIL(fault, FAULT_USAGE,
                    "'%.500s' is a plain export, which has no keys; give the mount of a volume",
                    mount->path);
    *is_unlocked = strcmp(state, "unlocked") == 0;
    return 0;
}

int command_lock(int argc, char **argv, struct fault *fault)
{
    const struct usage usage = {
        .command = "lock",
        .arguments = "MNT",
        .summary = "Writes out what MNT holds, wipes its keys, and drops its names and contents\n"
                   "from memory. Calls fail with ENOKEY until 'rtnfs unlock'.",
    };
    struct mount_entry mount;
    const char *path;
    bool is_unlocked;

    TRY(options_parse(&usage, argc, argv, &path, fault));
    TRY(find_volume(path, &mount, &is_unlocked, fault));
    return control_run(&mount, CONTROL_LOCK, NULL,
                       "it refuses new calls, but keeps its keys until the server is back", fault);
}

/* Whoever mounted with an identity has nothing to type. */
static int recall_identity(const struct mount_entry *mount, json_t **description,
                           struct credential_source *source, struct fault *fault)
{
    TRY(control_ask(mount, CONTROL_SHARE, CONTROL_PATIENCE_MS, description, fault));
    const char *path = json_string_value(json_object_get(*description, "identity"));

    source->identity = path && access(path, R_OK) == 0 ? path : NULL;
    return 0;
}

int command_unlock(int argc, char **argv, struct fault *fault)
{
    struct credential_source source = {0};
    const struct option_spec specs[] = {CREDENTIAL_OPTIONS(&source), {0}};
    const struct usage usage = {
        .command = "unlock",
        .arguments = "MNT",
        .summary = "Gives a locked mount its keys again. Files that stayed open work as before.",
        .options = specs,
        .details =
            "With no key given, it reads the identity file that the mount was made with, or asks.",
    };
    AUTO(json_decref) json_t *description = NULL;
    AUTO_CREDENTIAL struct credential credential = {0};
    struct mount_entry mount;
    const char *path;
    bool is_unlocked;

    TRY(options_parse(&usage, argc, argv, &path, fault));
    TRY(credential_check_source(source, fault));
    TRY(find_volume(path, &mount, &is_unlocked, fault));
    if (is_unlocked) {
        log_info("'%s' is not locked", mount.path);
        return 0;
    }
    TRY(share_guard_process(fault));
    if (!credential_is_given(source) && mount.owner == geteuid())
        TRY(recall_identity(&mount, &description, &source, fault));
    TRY(credential_read(source, false, &credential, fault));
    return control_run(&mount, CONTROL_UNLOCK, credential.text,
                       "it stays locked, so try again when the server is back", fault);
}

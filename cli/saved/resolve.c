#include "cli/saved/resolve.h"

#include "cli/saved/folder.h"
#include "client-module/daemon/control.h"

#include <string.h>

static int take_saved(const json_t *description, struct mount_options *options, struct fault *fault)
{
    char folder[PATH_MAX];

    TRY(saved_folder(options->share->text, folder, fault));
    if (description_apply(description, folder, options) < 0)
        return FAIL(fault, FAULT_USAGE,
                    "%.500s/share.json lacks its address, or has a bad value; mend it, and keep "
                    "the files beside it",
                    folder);
    return 0;
}

static int take_mounted(const struct mount_entry *mount, struct mount_options *options,
                        struct fault *fault)
{
    AUTO(json_decref) json_t *description = NULL;

    TRY(control_ask(mount, CONTROL_SHARE, CONTROL_PATIENCE_MS, &description, fault));
    /* Or root would run whatever command another user's daemon names. */
    if (mount->owner != geteuid())
        description_drop_secrets(description);
    if (!json_is_string(json_object_get(description, "volume_id")) ||
        description_apply(description, mount->path, options) < 0)
        return FAIL(
            fault, FAULT_USAGE,
            "'%.500s' is a plain export, or was mounted by an older rtnfs; write HOST:/NAME",
            mount->path);
    return 0;
}

/* Inside a mount, a mistyped name must not pass for a path. */
static bool exists_in(const char *path, const struct mount_entry *mount)
{
    struct mount_entry at;

    return (mount_table_look_up(path, &at, &(struct fault){0}) == 0 &&
            strcmp(at.path, mount->path) == 0) ||
           access(path, F_OK) == 0 || errno != ENOENT;
}

int share_resolve(struct mount_options *options, struct fault *fault)
{
    AUTO(json_decref) json_t *description = NULL;
    const char *text = options->share->text;
    struct mount_entry mount;

    if (share_is_address(text))
        return 0;
    int found = saved_load(text, &description, fault);

    if (found)
        return found < 0 ? found : take_saved(description, options, fault);
    found = mount_table_find_around(text, &mount, fault);
    TRY(found);
    if (found && exists_in(text, &mount))
        return take_mounted(&mount, options, fault);
    return FAIL(
        fault, FAULT_USAGE,
        "'%.300s' is not a share; write HOST:/NAME or [IPV6]:/NAME, and give a port with -o "
        "port=N; or give a name from 'rtnfs share list', or a path in a mount",
        text);
}

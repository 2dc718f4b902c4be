#include "cli/snapshot/located.h"

#include "client-module/daemon/control.h"
#include "common/text.h"
#include "tools/restore/place.h"

#include <fcntl.h>
#include <string.h>

static int find_folder(struct located *located, struct fault *fault)
{
    const struct mount_entry *mount = &located->mounted.mount;
    AUTO(json_decref) json_t *status = NULL;

    TRY(control_status(mount, &status, fault));
    const json_t *folder = json_object_get(json_object_get(status, "snapshots"), "folder");

    if (!folder)
        return FAIL(fault, FAULT_OTHER,
                    "'%.500s' is a plain mount, with no snapshots; name a path in an encrypted one",
                    mount->path);
    return text_format(located->folder, sizeof located->folder, "%s",
                       json_string_value(folder) ?: "");
}

int located_find(const char *path, struct located *out, struct fault *fault)
{
    struct mount_entry mount;

    TRY(mount_table_look_up(path, &mount, fault));
    memcpy(out->path, mount.path, sizeof out->path);
    const int found = mount_table_find_around(out->path, &mount, fault);

    TRY(found);
    if (!found)
        return FAIL(fault, FAULT_OTHER,
                    "'%.500s' is not inside an rtnfs mount; 'findmnt -t fuse.rtnfs' lists them",
                    path);
    out->mounted = mounted_of(&mount);
    out->inside = out->path + strlen(mount.path);
    out->inside += *out->inside == '/';
    TRY(find_folder(out, fault));
    out->root = open(mount.path, O_PATH | O_DIRECTORY | O_CLOEXEC);
    return out->root < 0 ? mounted_explain("open the mount", -errno, fault) : 0;
}

void located_close(struct located *located)
{
    close_scoped(&located->root);
}

int located_open_snapshot(const struct located *located, const struct snapshot *snapshot)
{
    SCOPED(place_close) struct file_place top = PLACE_NONE;
    char path[NAME_MAX + SNAPSHOT_NAME_BYTES + sizeof "//"];
    struct file_state state;

    TRY(text_format(path, sizeof path, "%s/%s/", located->folder, snapshot->name));
    TRY(place_open(located->root, path, &top));
    TRY(file_state_read(place_target(&top), &state));
    if (state.snapshot != (uint64_t)snapshot->number)
        return -EEXIST;
    const int fd = top.directory;

    top.directory = -1;
    return fd;
}

int located_check_folder(const struct located *located, struct fault *fault)
{
    struct file_state state;

    if (!*located->folder)
        return FAIL(fault, FAULT_OTHER,
                    "'%.500s' shows no snapshots; mount it without the empty snapdir=",
                    located->mounted.mount.path);
    /* The true folder is no object of the volume, so it has no state. */
    const int result = file_state_read(target_at(located->root, located->folder), &state);
    const size_t length = strlen(located->folder);

    if (result == -ENOENT)
        return FAIL(fault, FAULT_OTHER,
                    "'%.500s' shows only part of a volume, with no snapshots; name the path in a "
                    "mount of the whole",
                    located->mounted.mount.path);
    if (result == 0)
        return FAIL(fault, FAULT_OTHER,
                    "the volume has a real '%s', which hides the snapshots; rename it, or mount "
                    "with -o snapdir=NAME",
                    located->folder);
    if (strcspn(located->inside, "/") == length &&
        strncmp(located->inside, located->folder, length) == 0)
        return FAIL(fault, FAULT_USAGE,
                    "'%.500s' lies among the snapshots; name its path in the live volume",
                    located->path);
    return 0;
}

enum fault_kind located_fault_kind(int error)
{
    if (error == EIO)
        return FAULT_INTEGRITY;
    if (error == ETIMEDOUT)
        return FAULT_UNREACHABLE;
    return error == EACCES || error == EPERM ? FAULT_DENIED : FAULT_OTHER;
}

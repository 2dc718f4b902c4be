#include "cli/keys/own_mounts.h"

#include "client-module/daemon/control_wait.h"
#include "common/log.h"
#include "common/text.h"

#include <string.h>

struct search {
    const char *principal;
    char volume_id[2 * VOLUME_ID_BYTES + 1];
    json_t *found;
};

static bool has_text(const json_t *status, const char *key, const char *wanted)
{
    return strcmp(json_string_value(json_object_get(status, key)) ?: "", wanted) == 0;
}

static void consider(const struct mount_entry *mount, void *context)
{
    AUTO(json_decref) json_t *status = NULL;
    const struct search *search = context;

    if (mount->owner == geteuid() && control_status(mount, &status, &(struct fault){0}) == 0 &&
        has_text(status, "volume_id", search->volume_id) &&
        has_text(status, "principal", search->principal) &&
        has_text(status, "lock_state", "unlocked"))
        json_array_append_new(search->found, json_string_nocheck(mount->path));
}

json_t *own_mounts_find(const struct session *session)
{
    struct search search = {nfs_client_principal(session->share.client), .found = json_array()};

    text_hex(keyring_facts(session->keyring).volume_id, VOLUME_ID_BYTES, search.volume_id);
    mount_table_each(consider, &search);
    return search.found;
}

/* A mount refuses the key if it was opened with another slot, or an admin has just retired its own.
 */
static int renew(const char *path, const struct secret *key)
{
    AUTO(json_decref) json_t *status = NULL;
    struct mount_entry mount;
    struct fault fault = {0};

    TRY(mount_table_find_own(path, &mount, &fault));
    for (int tries = 0; tries < 2; tries++) {
        struct fault refusal = {0};
        const int result = control_run(&mount, CONTROL_UNLOCK CONTROL_AFRESH, key, "", &refusal);

        if (refusal.kind != FAULT_WRONG_KEY)
            return result;
    }
    TRY(control_status(&mount, &status, &fault));
    return has_text(status, "lock_state", "unlocked") ? 0 : -EKEYREJECTED;
}

void own_mounts_renew(const json_t *mounts, const struct secret *key)
{
    for (size_t i = 0; i < json_array_size(mounts); i++) {
        const char *path = json_string_value(json_array_get(mounts, i));

        if (renew(path, key) < 0)
            log_warning("'%s' still has the old key; run 'rtnfs lock' and 'rtnfs unlock' on it",
                        path);
    }
}

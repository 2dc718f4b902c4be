/* The daemon's side of rtnfs adopt. */
#include "client-module/daemon/task.h"

#include "client-module/volume/objects.h"
#include "client-module/volume/records.h"
#include "common/text.h"
#include "format/stage.h"
#include "keymgmt/held_record.h"
#include "keymgmt/roles.h"

#include <string.h>

static int take_groups(const struct task *task, const char *leaver, json_t *reply,
                       struct fault *fault)
{
    AUTO(nfs_call_free)
    struct nfs_call *call = record_call_new(task->share->client, share_volume_name(task->share));
    char key[sizeof KEY_GROUPS + 256];
    struct span value = {0};
    uint32_t taken;
    uint32_t left;

    if (!call)
        return -ENOMEM;
    TRY(text_format(key, sizeof key, KEY_GROUPS "%s", leaver));
    nfs_getxattr(call, key, &value);
    const int result = nfs_call_run(call);
    struct reader in = reader_of(value);

    if (result < 0 || reader_u32(&in, &taken) < 0 || reader_u32(&in, &left) < 0)
        return FAIL(
            fault, result == -ETIMEDOUT || result == -ENXIO ? FAULT_UNREACHABLE : FAULT_OTHER,
            "the files and blocks of %s are yours, but the server could not pass on their "
            "groups: %s; run this again",
            leaver, result == -ENXIO ? "its policy service fails" : strerror(-result ?: EIO));
    return json_object_update_new(reply,
                                  json_pack("{sssIsI}", "leaver", leaver, "groups",
                                            (json_int_t)taken, "groups_left", (json_int_t)left))
               ? -ENOMEM
               : 0;
}

int task_adopt(struct task *task, json_t *request, json_t *reply, struct fault *fault)
{
    const char *adopter = volume_of(task->store)->principal;
    const char *user = json_string_value(json_object_get(request, "user")) ?: "";
    AUTO_FREE uint8_t *record = NULL;
    SCOPED(held_record_clear) struct held_record held = {0};
    char leaver[256];
    size_t size;

    TRY(task_require_writable(task, fault));
    TRY(keyring_refresh(task->keyring));
    TRY(held_record_of(task->keyring, &held));
    if (record_qualify(&held.record, user, adopter, nfs_client_principal(task->share->client),
                       leaver) < 0)
        return FAIL(fault, FAULT_USAGE, "that name is too long; give it as 'rtnfs who' shows it");
    TRY(revision_require_admin(task->keyring, fault));
    TRY(record_change(task->share->client, share_volume_name(task->share), task->keyring,
                      &(struct key_change){KEY_ADOPT, .principal = leaver, .maker = adopter},
                      &record, &size, fault));
    TRY(standing_recheck(task->store));
    return take_groups(task, leaver, reply, fault);
}

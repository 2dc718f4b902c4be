#include "client-module/share/offline.h"

#include "client-module/cache/disk.h"
#include "client-module/cache/pin_file.h"
#include "client-module/ledger/volumes.h"
#include "client-module/volume/volume.h"
#include "common/files.h"
#include "common/log.h"
#include "tools/rekey/reseal.h"

#include <string.h>

static int read_pin_file(const struct share *share, struct pin_file *out)
{
    AUTO_CLOSE int folder = pin_folder_open(false);
    uint8_t id[VOLUME_ID_BYTES];
    char key[PATH_MAX];

    TRY(folder);
    share_ledger_key(share, key);
    TRY(ledger_recall_share(key, id, &(struct fault){0}) ?: -ENOENT);
    return pin_file_read(folder, id, out);
}

int share_connect_or_not(struct share *share, struct nfs_settings settings, struct fault *fault)
{
    SCOPED(pin_file_clear) struct pin_file file = {0};

    settings.unconnected_as = read_pin_file(share, &file) == 0 ? file.login : NULL;
    TRY(nfs_client_new(&settings, &share->client, fault));
    if (!settings.unconnected_as || nfs_client_await_connection(share->client, fault) == 0)
        return 0;
    if ((fault->kind != FAULT_UNREACHABLE && fault->kind != FAULT_KERBEROS) ||
        strcmp(nfs_client_principal(share->client), file.login) != 0)
        return -ECANCELED;
    share->outage = *fault;
    *fault = (struct fault){0};
    return 0;
}

void share_keep_record(struct span record)
{
    AUTO_CLOSE int folder = pin_folder_open(false);
    struct record_summary summary;
    const int result = folder < 0 || record_verify(record, &summary) < 0
                           ? 0
                           : pin_file_note_record(folder, summary.volume_id, record);

    if (result < 0)
        log_warning("cannot keep the volume's keys for mounting it offline: %s; pin it again",
                    result == -EBADMSG ? "the file of its pins is damaged" : strerror(-result));
}

static int fail_for_lack(const struct share *share, const char *what, struct fault *fault)
{
    return FAIL(fault, share->outage.kind, "%.700s (it cannot be mounted offline, since %s)",
                share->outage.text, what);
}

int share_open_offline(struct share *share, const struct store_settings *settings,
                       uint64_t disk_bytes, struct keyring **keyring, struct disk_cache **disk,
                       struct store **out, struct fault *fault)
{
    SCOPED(pin_file_clear) struct pin_file file = {0};

    if (read_pin_file(share, &file) < 0 ||
        share_check_record(share, file.record, &(struct fault){0}) < 0)
        return fail_for_lack(share, "the keys that were kept for that are out of date", fault);
    TRY(share_open_record(share, file.record, file.login, keyring, fault));
    const struct volume_facts facts = keyring_facts(*keyring);

    TRY(record_explain(record_watch_new(share->client, share_volume_name(share), *keyring,
                                        file.record, &share->watch),
                       fault));
    TRY(ledger_open(facts.volume_id, &share->ledger, fault));
    TRY(record_explain(
        published_new(share_remote(share), *keyring, share->ledger, &share->published), fault));
    if (disk_cache_open(facts.volume_id, file.principal, disk_bytes, disk) < 0 ||
        volume_open_offline(share->client, file.principal, *keyring, share->published, settings,
                            *disk, out) < 0)
        return fail_for_lack(share, "the disk cache no longer has what was pinned", fault);
    reseal_enable_inheritance(*out);
    log_warning("only what is pinned works for now: %s", share->outage.text);
    return 0;
}

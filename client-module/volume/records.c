#include "client-module/volume/records.h"

#include "client-module/volume/volume.h"
#include "common/log.h"
#include "format/stage.h"

#include <string.h>
#include <sys/param.h>

enum {
    ROUNDS_MAX = 100 /* in each that is lost, another admin's change is stored */
};

struct nfs_call *record_call_new(struct nfs_client *client, const char *volume_name)
{
    struct nfs_call *call = nfs_call_new(client, 0);

    if (call) {
        nfs_putrootfh(call);
        nfs_lookup(call, EXPORT_NAME);
        nfs_lookup(call, volume_name);
    }
    return call;
}

bool record_call_is_refused(const struct nfs_call *call, int result)
{
    return result == -EACCES && nfs_call_succeeded(call) == 2;
}

static int add_proof(struct nfs_client *client, const char *volume_name,
                     const struct keyring *keyring, const struct revision *revision,
                     struct writer *out)
{
    AUTO(nfs_call_free) struct nfs_call *call = record_call_new(client, volume_name);
    uint8_t proof[DIGEST_BYTES];
    struct span challenge = {0};

    if (!call)
        return -ENOMEM;
    nfs_getxattr(call, KEY_CHALLENGE, &challenge);
    TRY(nfs_call_run(call));
    if (challenge.size != PUBLIC_KEY_BYTES)
        return -EBADMSG;
    TRY(revision_prove(keyring, revision, challenge.data, proof));
    writer_copy(out, challenge.data, challenge.size);
    writer_copy(out, proof, sizeof proof);
    return 0;
}

static int store(struct nfs_client *client, const char *volume_name, const struct keyring *keyring,
                 const struct revision *revision, bool *repeated)
{
    AUTO(nfs_call_free) struct nfs_call *call = record_call_new(client, volume_name);
    uint8_t bytes[2 * DIGEST_BYTES + PUBLIC_KEY_BYTES];
    struct writer request = writer_of(bytes, sizeof bytes);
    int result;

    if (!call)
        return -ENOMEM;
    writer_copy(&request, revision->replaces, DIGEST_BYTES);
    if (revision->needs_proof)
        TRY(add_proof(client, volume_name, keyring, revision, &request));
    for (size_t at = 0; at < revision->size; at += RECORD_PIECE_BYTES_MAX)
        nfs_setxattr(
            call, KEY_RECORD,
            span_of(revision->record + at, MIN(revision->size - at, RECORD_PIECE_BYTES_MAX)));
    nfs_setxattr(call, KEY_REPLACE, writer_span(&request));
    result = nfs_call_run(call);
    *repeated = nfs_call_repeated(call);
    /* The first copy of the call may have removed the caller's own last slot. */
    if (*repeated && revision->witness == WITNESS_REMOVED && record_call_is_refused(call, result))
        return -EKEYREVOKED;
    return result;
}

static int explain(int result, struct fault *fault)
{
    if (result == -EBUSY) {
        fault_set(fault, FAULT_OTHER,
                  "the server still finds files that use an older key epoch; have their owners run "
                  "'rtnfs rekey', then run it again");
        return result;
    }
    if (result == -ETIMEDOUT)
        return FAIL(fault, FAULT_UNREACHABLE,
                    "the server stopped answering, and has the old volume record or the new one; "
                    "when it is back, see which with 'rtnfs key list'");
    if (result == -ENODATA)
        return FAIL(
            fault, FAULT_OTHER,
            "the server is too old to check this change; ask its administrator to upgrade it");
    if (result == -EACCES || result == -EKEYREVOKED)
        return FAIL(
            fault, FAULT_DENIED,
            "the server no longer lets you into the volume%s; ask an admin to see 'rtnfs key list'",
            result == -EACCES ? "" : ", perhaps since this very removal was stored");
    if (result == -EROFS)
        return FAIL(fault, FAULT_DENIED,
                    "the volume is read-only on the server; ask its administrator to see 'rtnfs "
                    "server writable', and the server's log");
    if (result == -ENOTEMPTY)
        return FAIL(fault, FAULT_OTHER,
                    "that person was also admitted to the volume, which would still let them in, "
                    "so nothing was removed; first have the server's administrator run 'rtnfs "
                    "server admit --withdraw', and replace the key with 'rtnfs key recovery'");
    if (result == -EPERM)
        return FAIL(fault, FAULT_DENIED,
                    "the server lets only a key slot's own user change its passphrase or act with "
                    "it, and not once it has ended; connect as the user that 'rtnfs key list' "
                    "shows for it");
    if (result == -ENXIO)
        return FAIL(fault, FAULT_UNREACHABLE,
                    "the policy service is down, and an adoption must be in its audit log, so "
                    "nothing was changed; ask the server's administrator to start it");
    if (result == NFS_CONFLICT)
        return FAIL(fault, FAULT_OTHER,
                    "the volume record keeps changing, and your change was not stored; try again");
    return FAIL(fault, FAULT_OTHER,
                "the server could not store the volume record: %s; see its log, and check with "
                "'rtnfs key list'",
                strerror(-result));
}

static int take_up(struct keyring *keyring, struct span record, struct fault *fault)
{
    int result = keyring_update(keyring, record);

    /* revision_make has the words for a ring that is closed. */
    return keyring_check(keyring) < 0 ? 0 : record_explain(result, fault);
}

/* NFS_CONFLICT to be called again. */
static int attempt(struct nfs_client *client, const char *volume_name, struct keyring *keyring,
                   const struct revision *revision, struct fault *fault)
{
    AUTO_FREE uint8_t *latest = NULL;
    bool repeated = false;
    int result = store(client, volume_name, keyring, revision, &repeated);
    size_t size;

    if (result != NFS_CONFLICT)
        return result < 0 ? explain(result, fault) : 0;
    TRY(volume_fetch_record(client, volume_name, &latest, &size, fault));
    if (repeated && revision_shows_in(revision, span_of(latest, size)))
        return 1;
    TRY(take_up(keyring, span_of(latest, size), fault));
    return NFS_CONFLICT;
}

int record_change(struct nfs_client *client, const char *volume_name, struct keyring *keyring,
                  const struct key_change *change, uint8_t **record, size_t *size,
                  struct fault *fault)
{
    for (unsigned round = 0; round < ROUNDS_MAX; round++) {
        SCOPED(revision_clear) struct revision revision = {0};
        int result;

        TRY(revision_make(keyring, change, &revision, fault));
        if (!revision.record)
            return record_explain(keyring_copy_record(keyring, record, size), fault);
        result = attempt(client, volume_name, keyring, &revision, fault);
        if (result == NFS_CONFLICT)
            continue;
        TRY(result);
        /* Another admin may have made the same change, in a record that is not this one. */
        if (result == 1)
            return volume_fetch_record(client, volume_name, record, size, fault);
        *size = revision.size;
        *record = TAKE(revision.record);
        return 0;
    }
    return explain(NFS_CONFLICT, fault);
}

int record_tend(struct nfs_client *client, const char *volume_name, struct keyring *keyring,
                struct fault *fault)
{
    AUTO_FREE uint8_t *record = NULL;
    size_t size = 0;

    if (!revision_is_due(keyring))
        return 0;
    TRY(record_change(client, volume_name, keyring, &(struct key_change){.kind = KEY_TEND}, &record,
                      &size, fault));
    return record_explain(keyring_update(keyring, span_of(record, size)), fault);
}

int record_retire(struct nfs_client *client, const char *volume_name, struct keyring *keyring,
                  uint32_t min_epoch, struct fault *fault)
{
    struct key_change change = {.kind = KEY_RETIRE, .min_epoch = min_epoch};
    AUTO_FREE uint8_t *record = NULL;
    size_t size = 0;

    if (keyring_facts(keyring).min_epoch >= min_epoch)
        return 0;
    if (revision_require_admin(keyring, fault) < 0)
        return fault->kind == FAULT_DENIED ? -EPERM : -ECANCELED;
    TRY(record_change(client, volume_name, keyring, &change, &record, &size, fault));
    return record_explain(keyring_refresh(keyring), fault);
}

int record_catch_up(const struct keyring *keyring, uint32_t refused_epoch)
{
    int result = keyring_catch_up(keyring, refused_epoch + 1);

    if (result != -EBADMSG)
        return result < 0 ? result : VERDICT_OVERTAKEN;
    log_error("the server refuses key epoch %u, yet has no later volume record; ask its "
              "administrator whether the record was restored, or the export holds a second copy of "
              "the volume",
              refused_epoch);
    return -EIO;
}

/* What the server offers once Kerberos works: its export, the volume, and the policy service. */
#include "cli/doctor/checks.h"

#include "client-module/daemon/relay.h"
#include "client-module/ledger/volumes.h"
#include "client-module/volume/objects.h"
#include "client-module/volume/records.h"
#include "common/text.h"
#include "format/stage.h"
#include "policy/json.h"

#include <stdio.h>
#include <string.h>

#define USE_FSAL_RTP "ask its administrator to export it with FSAL_RTP, on ext4, XFS or CephFS"

/* Runs the work with share->client set. The session is ended, so no restart will wait for it. */
static int in_session(struct diagnosis *diagnosis, doctor_check *work, struct fault *fault)
{
    struct share *share = diagnosis->share;
    struct nfs_settings settings = share->nfs;

    settings.host = share->host;
    settings.port = share_nfs_port(share);
    settings.profile = diagnosis_profile(diagnosis);
    settings.connections = 1;
    diagnosis_await(
        diagnosis, FAULT_UNREACHABLE,
        "if it has just restarted, try again in a minute, or else see its log and its disk",
        "the NFS server on %s", share->host);
    TRY(nfs_client_new(&settings, &share->client, fault));
    const int result = work(diagnosis, fault);
    /* A slow farewell must not hide what was found. */
    diagnosis->result = result;
    nfs_client_free(TAKE(share->client));
    return result;
}

/* Enters the export, and reads an xattr of its root unless the key is NULL. */
static int ask_export(const struct diagnosis *diagnosis, const char *key)
{
    AUTO(nfs_call_free) struct nfs_call *call = nfs_call_new(diagnosis->share->client, 0);
    struct span value;

    if (!call)
        return -ENOMEM;
    nfs_putrootfh(call);
    nfs_lookup(call, EXPORT_NAME);
    if (key)
        nfs_getxattr(call, key, &value);
    return nfs_call_run(call);
}

static int enter_export(struct diagnosis *diagnosis, struct fault *fault)
{
    const int result = ask_export(diagnosis, NULL);

    if (result == -ENOENT)
        return FAIL(fault, FAULT_OTHER,
                    "the server has no export at /" EXPORT_NAME
                    "; check the port, or ask its administrator to add one");
    if (result < 0)
        return FAIL(fault, result == -EACCES || result == -EPERM ? FAULT_DENIED : FAULT_OTHER,
                    "cannot enter the export /" EXPORT_NAME ": %s; ask the server's administrator "
                    "to open it to this machine, with SecType = krb5p",
                    strerror(-result));
    return diagnosis_conclude(diagnosis, 0,
                              "the server proves who it is, and lets you into /" EXPORT_NAME);
}

int check_rt_privacy(struct diagnosis *diagnosis, struct fault *fault)
{
    return in_session(diagnosis, enter_export, fault);
}

/* The first key goes down to the file system, which has no such xattr. FSAL_RTP makes the other. */
static int read_xattrs(struct diagnosis *diagnosis, struct fault *fault)
{
    const int result = ask_export(diagnosis, "doctor");

    if (result < 0 && result != -ENODATA && result != -EACCES)
        return FAIL(fault, FAULT_OTHER, "the export gives no xattrs: %s; " USE_FSAL_RTP,
                    strerror(-result));
    if (ask_export(diagnosis, KEY_GUARD) < 0)
        return FAIL(fault, FAULT_OTHER,
                    "the export lacks the xattrs that carry transactions; " USE_FSAL_RTP);
    return diagnosis_conclude(diagnosis, 0, "the export has them, through FSAL_RTP");
}

int check_xattrs(struct diagnosis *diagnosis, struct fault *fault)
{
    return in_session(diagnosis, read_xattrs, fault);
}

/* The ledger is read first, or a mount that writes meanwhile would make it look like a rollback. */
static int read_root(struct diagnosis *diagnosis, const struct record_summary *record,
                     struct fault *fault)
{
    const char *name = share_volume_name(diagnosis->share);
    AUTO(nfs_call_free) struct nfs_call *call = record_call_new(diagnosis->share->client, name);
    struct ledger_entry held;
    struct span stored;

    if (!call)
        return -ENOMEM;
    TRY(ledger_peek(record->volume_id, record->root_id, &held, fault));
    nfs_getxattr(call, KEY_HEADER, &stored);
    int result = nfs_call_run(call);
    if (result == 0)
        result = freshness_judge_unopened(stored, record->root_id, record->min_epoch, &held);
    if (result < 0)
        return volume_explain_root(call, result, name, fault);
    diagnosis->root_size = stored.size;
    memcpy(diagnosis->root, stored.data, stored.size);
    return 0;
}

/* The decoders refuse a record or a header that would not fit the diagnosis. */
static int read_volume(struct diagnosis *diagnosis, struct fault *fault)
{
    AUTO_FREE uint8_t *record = NULL;
    struct record_summary summary;
    char id[2 * VOLUME_ID_BYTES + 1];

    diagnosis_await(
        diagnosis, FAULT_UNREACHABLE,
        "if the server has just restarted, try again in a minute, or else see its log, and "
        "whether a stopped rtnfs process holds this machine's ledger",
        "volume %s", share_volume_name(diagnosis->share));
    TRY(share_fetch_record(diagnosis->share, &record, &diagnosis->record_size, fault));
    TRY(record_explain(record_verify(span_of(record, diagnosis->record_size), &summary), fault));
    memcpy(diagnosis->record, record, diagnosis->record_size);
    TRY(share_peek_head(diagnosis->share, summary.volume_id, fault));
    TRY(read_root(diagnosis, &summary, fault));
    text_hex(summary.volume_id, VOLUME_ID_BYTES, id);
    return diagnosis_conclude(diagnosis, 0, "id %s", id);
}

int check_volume(struct diagnosis *diagnosis, struct fault *fault)
{
    return in_session(diagnosis, read_volume, fault);
}

/* Asks for the rules of a file that cannot exist. That reads the database, and is not audited. */
static int ask_policy(struct diagnosis *diagnosis, struct fault *fault)
{
    struct file_identity nothing = {0};

    (void)snprintf(nothing.principal, sizeof nothing.principal, "%s", diagnosis->principal);
    AUTO(json_decref)
    json_t *request = json_pack("{ss so s[ii]}", "op", "show", "file", json_of_identity(&nothing),
                                "blocks", 0, 0);
    AUTO_FREE char *text = json_dumps(request, JSON_COMPACT);
    if (!text)
        return -ENOMEM;
    const uint16_t port = relay_port(diagnosis->share);
    diagnosis_await(diagnosis, FAULT_UNREACHABLE,
                    "let that TCP port through, see the service's log",
                    "the policy service at %s port %u", diagnosis->share->host, port);
    AUTO(json_decref) json_t *reply = relay_serve(diagnosis->share, span_of_text(text));
    if (!reply)
        return -ENOMEM;
    TRY(fault_from_json(reply, fault));
    return diagnosis_conclude(diagnosis, 0, "the service answers at %u", port);
}

int check_policy(struct diagnosis *diagnosis, struct fault *fault)
{
    return in_session(diagnosis, ask_policy, fault);
}

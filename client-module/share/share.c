#include "client-module/share/share.h"

#include "client-module/ledger/volumes.h"
#include "client-module/published/head.h"
#include "client-module/share/offline.h"
#include "client-module/share/pin.h"
#include "client-module/volume/records.h"
#include "common/environment.h"
#include "common/log.h"
#include "common/text.h"
#include "format/stage.h"
#include "keymgmt/peers.h"
#include "keymgmt/roles.h"
#include "tools/rekey/reseal.h"

#include <ctype.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>

#define HOST_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789.-_"

enum {
    NFS_PORT = 2049,
    FETCH_ROUNDS_MAX = 16,
};

const char *const share_security_names[] = {
    [NFS_SEC_KRB5RT] = "krb5rt",
    [NFS_SEC_KRB5P] = "krb5p",
    [NFS_SEC_SYS] = "sys",
};

static int split(struct share *share)
{
    bool bracketed = share->text[0] == '[';
    const char *host = share->text + bracketed;
    const char *separator = bracketed ? "]:/" : ":/";
    size_t length = strspn(host, bracketed ? HOST_CHARACTERS ":%" : HOST_CHARACTERS);
    const char *path;

    if (length == 0 || strncmp(host + length, separator, strlen(separator)) != 0)
        return -EINVAL;
    TRY(text_format(share->host, sizeof share->host, "%.*s", (int)length, host));
    path = host + length + strlen(separator);
    length = strlen(path);
    while (length > 0 && path[length - 1] == '/')
        length--;
    return text_format(share->path, sizeof share->path, "/%.*s", (int)length, path);
}

static bool is_one_name(const char *name)
{
    return *name && strlen(name) <= NAME_MAX && !strchr(name, '/') && strcmp(name, ".") != 0 &&
           strcmp(name, "..") != 0;
}

bool share_is_address(const char *text)
{
    return split(&(struct share){.text = text}) == 0;
}

int share_parse(struct share *share, bool is_volume, struct fault *fault)
{
    TRY(pin_parse(share->volume_id, fault));
    if (share->head && !is_volume)
        return FAIL(fault, FAULT_USAGE, "a plain export has no head; leave it out");
    if (share->head)
        TRY(head_parse(share->head, &(struct volume_head){0}, fault));
    if (split(share) < 0)
        return FAIL(fault, FAULT_USAGE,
                    "'%.300s' is not a share; write HOST:/NAME or [IPV6]:/NAME, and give a port "
                    "with -o port=N",
                    share->text);
    if (is_volume && !is_one_name(share_volume_name(share)))
        return FAIL(fault, FAULT_USAGE,
                    "'%.300s' does not name a volume; write HOST:/NAME, where NAME has 1 to %d "
                    "bytes and no slash",
                    share->text, NAME_MAX);
    return 0;
}

const char *share_volume_name(const struct share *share)
{
    return share->path + 1;
}

uint16_t share_nfs_port(const struct share *share)
{
    if (share->nfs.port)
        return share->nfs.port;
    return share->profile_path ? share->profile.nfs_port : NFS_PORT;
}

/* Key schedules and file contents lie outside the locked memory, so no dump may be taken at all. */
int share_guard_process(struct fault *fault)
{
    if (signal(SIGPIPE, SIG_IGN) == SIG_ERR || setrlimit(RLIMIT_CORE, &(struct rlimit){0}) ||
        prctl(PR_SET_DUMPABLE, 0))
        return FAIL(fault, FAULT_OTHER, "cannot turn core dumps off: %s; allow prctl and setrlimit",
                    strerror(errno));
    return secret_init(fault);
}

int share_load_profile(struct share *share, struct fault *fault)
{
    if (!share->profile_path && share->kdc_port)
        return FAIL(fault, FAULT_USAGE,
                    "kdc_port= needs a profile; without one, give the KDC's port in krb5.conf");
    if (!share->profile_path)
        return 0;
    TRY(profile_load(share->profile_path, &share->profile, fault));
    if (share->kdc_port)
        share->profile.kdc_port = share->kdc_port;
    /* GSS-API takes no context from its caller, and finds its settings only by these. */
    if (environment_override("KRB5_CONFIG", "/dev/null") < 0 ||
        environment_override("GSS_MECH_CONFIG", "/dev/null") < 0)
        return FAIL(fault, FAULT_OTHER, "out of memory; free some and try again");
    return 0;
}

int share_connect(struct share *share, struct fault *fault)
{
    struct nfs_settings settings = share->nfs;

    TRY(share_guard_process(fault));
    TRY(share_load_profile(share, fault));
    settings.profile = share->profile_path ? &share->profile : NULL;
    settings.host = share->host;
    settings.port = share_nfs_port(share);

    return share->may_be_offline && !share->no_ledger && !share->head
               ? share_connect_or_not(share, settings, fault)
               : nfs_client_new(&settings, &share->client, fault);
}

void share_ledger_key(const struct share *share, char out[PATH_MAX])
{
    (void)snprintf(out, PATH_MAX, "%s:%u:%.*s", share->host, share_nfs_port(share), NAME_MAX + 1,
                   share->path);
    for (size_t i = 0; share->host[i]; i++)
        out[i] = (char)tolower((unsigned char)out[i]);
}

struct remote share_remote(const struct share *share)
{
    return (struct remote){share->client, .volume_name = share_volume_name(share)};
}

static int note_record(const struct share *share, struct span record, struct fault *fault)
{
    char key[PATH_MAX];

    share_ledger_key(share, key);
    TRY(share->no_ledger ? 0 : ledger_note_volume(key, record, fault));
    share_keep_record(record);
    return 0;
}

void share_note_record(const struct share *share, struct span record)
{
    struct fault fault;

    if (note_record(share, record, &fault) < 0)
        log_warning("%s", fault.text);
}

/* --volume-id overrules what the share held before. */
int share_check_record(const struct share *share, struct span record, struct fault *fault)
{
    struct record_summary summary;
    char key[PATH_MAX];

    TRY(record_explain(record_verify(record, &summary), fault));
    TRY(pin_check(share->volume_id, &summary, fault));
    share_ledger_key(share, key);
    return share->no_ledger ? 0 : ledger_check_volume(share->volume_id ? NULL : key, record, fault);
}

static void look_for_era(const struct share *share, struct span record)
{
    AUTO(ledger_close) struct ledger *ledger = NULL;
    struct record_summary summary;

    if (!share->no_ledger && record_verify(record, &summary) == 0 &&
        ledger_open_existing(summary.volume_id, &ledger, &(struct fault){0}) == 0 && ledger)
        published_look_for_era(share_remote(share), ledger);
}

/*
 * Another process may note a later record while this one is on its way, and an admin may have
 * accepted an earlier one. So a refusal must recur.
 */
int share_fetch_record(const struct share *share, uint8_t **record, size_t *size,
                       struct fault *fault)
{
    for (unsigned round = 1;; round++) {
        AUTO_FREE uint8_t *refused = TAKE(*record);
        size_t refused_size = refused ? *size : 0;
        struct fault cause;

        TRY(volume_fetch_record(share->client, share_volume_name(share), record, size, fault));
        if (share_check_record(share, span_of(*record, *size), &cause) == 0)
            return 0;
        if (cause.kind != FAULT_INTEGRITY || round == FETCH_ROUNDS_MAX ||
            (refused && span_equal(span_of(refused, refused_size), span_of(*record, *size))))
            return FAIL(fault, cause.kind, "%s", cause.text);
        look_for_era(share, span_of(*record, *size));
    }
}

/* A passphrase or recovery key vouches for the volume's id. An identity does not. */
static int require_pin(const struct share *share, const struct keyring *keyring,
                       const struct credential *credential, struct fault *fault)
{
    uint8_t id[VOLUME_ID_BYTES];
    char key[PATH_MAX];
    int found;

    if (share->volume_id || credential->kind != CREDENTIAL_IDENTITIES)
        return 0;
    share_ledger_key(share, key);
    found = ledger_recall_share(key, id, fault);
    TRY(found);
    if (found && memcmp(id, keyring_facts(keyring).volume_id, VOLUME_ID_BYTES) == 0)
        return 0;
    return FAIL(fault, FAULT_USAGE,
                "an identity needs --volume-id the first time, so that the server cannot offer a "
                "volume of its own; ask the admin who added you for the id");
}

int share_open_record(const struct share *share, struct span record, const char *principal,
                      struct keyring **keyring, struct fault *fault)
{
    AUTO_CREDENTIAL struct credential credential = {0};

    TRY(share->reader.read(share->reader.context, &credential, fault));
    TRY(keyring_unlock(record, principal, &credential, keyring, fault));
    return require_pin(share, *keyring, &credential, fault);
}

/* Before anything is written, so that no replaced or lapsed key opens that. */
static int tend(const struct share *share, struct keyring *keyring, uint8_t **record, size_t *size)
{
    struct fault fault;
    struct peer own;

    const bool is_due = revision_is_due(keyring);

    if (record_tend(share->client, share_volume_name(share), keyring, &fault) < 0)
        log_warning("replaced or lapsed keys still open the volume: %s", fault.text);
    else if (is_due)
        share_publish_record(share);
    if (keyring_own_peer(keyring, &own) == 0 && own.awaits_admin && own.kind == SLOT_PASSPHRASE)
        log_warning("your old passphrase, with an old copy of the volume record, still opens the "
                    "volume until an admin has mounted it");
    free(TAKE(*record));
    return keyring_copy_record(keyring, record, size);
}

void share_ask_member(const struct share *share, char out[256])
{
    AUTO(nfs_call_free)
    struct nfs_call *call = record_call_new(share->client, share_volume_name(share));
    struct span member = {0};

    if (call)
        nfs_getxattr(call, KEY_MEMBER, &member);
    if (!call || nfs_call_run(call) < 0)
        member = span_of_text(nfs_client_principal(share->client));
    (void)snprintf(out, 256, "%.*s", (int)member.size, (const char *)member.data);
}

/* Whose slots to try first. */
static const char *guess_member(const struct share *share, struct span stored, char room[256])
{
    SCOPED(record_clear) struct record record = {0};
    const char *login = nfs_client_principal(share->client);

    if (record_decode(stored, &record) < 0 || record_slot_of(&record, login))
        return login;
    share_ask_member(share, room);
    return room;
}

int share_unlock(struct share *share, struct keyring **keyring, uint8_t **record, size_t *size,
                 struct fault *fault)
{
    char member[256];

    *record = NULL;
    TRY(share_fetch_record(share, record, size, fault));
    TRY(share_open_record(share, span_of(*record, *size),
                          guess_member(share, span_of(*record, *size), member), keyring, fault));
    TRY(share_follow(share, *keyring, span_of(*record, *size), fault));
    TRY(record_explain(tend(share, *keyring, record, size), fault));
    return note_record(share, span_of(*record, *size), fault);
}

int share_open_volume(struct share *share, const struct store_settings *settings,
                      struct keyring **keyring, struct store **out, struct fault *fault)
{
    AUTO_FREE uint8_t *record = NULL;
    size_t size = 0;

    share->depth = PUBLISHED_WHOLE;
    TRY(share_unlock(share, keyring, &record, &size, fault));
    TRY(volume_open(share->client, share_volume_name(share), *keyring, share->published, settings,
                    out, fault));
    reseal_enable_inheritance(*out);
    return 0;
}

void share_clear(struct share *share)
{
    record_watch_free(TAKE(share->watch));
    if (share->published)
        published_free(TAKE(share->published));
    if (share->ledger)
        ledger_close(TAKE(share->ledger));
    if (share->client)
        nfs_client_free(TAKE(share->client));
    profile_clear(&share->profile);
}

#include "cli/share.h"

#include "cli/keys/pin.h"
#include "common/text.h"

#include <signal.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>

#define HOST_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789.-_"

enum {
    NFS_PORT = 2049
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

int share_parse(struct share *share, bool is_volume, struct fault *fault)
{
    TRY(passphrase_check_source(share->passphrase, fault));
    TRY(pin_parse(share->volume_id, fault));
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

int share_connect(struct share *share, struct fault *fault)
{
    struct nfs_settings settings = share->nfs;

    TRY(share_guard_process(fault));
    if (share->profile_path) {
        TRY(profile_load(share->profile_path, &share->profile, fault));
        settings.profile = &share->profile;
    }
    settings.host = share->host;
    settings.port = share_nfs_port(share);
    if (!settings.connections)
        settings.connections = 1;
    return nfs_client_new(&settings, &share->client, fault);
}

static int unlock(struct share *share, struct keyring **out, struct fault *fault)
{
    AUTO_SECRET struct secret *passphrase = NULL;
    AUTO_FREE uint8_t *record = NULL;
    struct record_summary summary;
    size_t size;

    TRY(volume_fetch_record(share->client, share_volume_name(share), &record, &size, fault));
    TRY(record_explain(record_verify(span_of(record, size), &summary), fault));
    TRY(pin_check(share->volume_id, &summary, fault));
    TRY(passphrase_read(share->passphrase, false, &passphrase, fault));
    TRY(keyring_unlock(span_of(record, size), nfs_client_principal(share->client), passphrase, out,
                       fault));
    return share->volume_id ? 0 : pin_require(passphrase, fault);
}

int share_open_volume(struct share *share, const struct store_settings *settings,
                      struct keyring **keyring, struct store **out, struct fault *fault)
{
    TRY(unlock(share, keyring, fault));
    return volume_open(share->client, share_volume_name(share), *keyring, settings, out, fault);
}

int share_reopen(struct share *share, struct keyring *keyring, const struct secret *credential,
                 struct fault *fault)
{
    AUTO_FREE uint8_t *record = NULL;
    size_t size;

    TRY(volume_fetch_record(share->client, share_volume_name(share), &record, &size, fault));
    return keyring_reopen(keyring, span_of(record, size), nfs_client_principal(share->client),
                          credential, fault);
}

void share_clear(struct share *share)
{
    if (share->client)
        nfs_client_free(TAKE(share->client));
    profile_clear(&share->profile);
}

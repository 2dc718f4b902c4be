#include "server/site.h"

#include "common/log.h"
#include "common/text.h"
#include "policy/protocol.h"
#include "server/policy.h"
#include "server/realm.h"
#include "server/site_keytab.h"

#include <string.h>

#define NFS_SERVICE_NAME "nfs"

enum {
    REALM_NAME_MAX = 190 /* leaves room for a user's name in a principal */
};

static bool is_for(const struct site_key *key, const char *service, const char *realm)
{
    return strcmp(key->service, service) == 0 && strcmp(key->realm, realm) == 0;
}

static const struct site_key *find_aes(const struct keytab *keytab, const char *service,
                                       const char *realm, const char *host)
{
    for (const struct site_key *key = keytab->keys; key < keytab->keys + keytab->count; key++)
        if (is_for(key, service, realm) && strcmp(key->host, host) == 0 && key->is_aes)
            return key;
    return NULL;
}

/* An empty realm stands for any. Gives that of the first key. */
static int require_nfs_key(const struct keytab *keytab, char realm[REALM_MAX], struct fault *fault)
{
    for (const struct site_key *key = keytab->keys; key < keytab->keys + keytab->count; key++)
        if (is_for(key, NFS_SERVICE_NAME, *realm ? realm : key->realm))
            return text_format(realm, REALM_MAX, "%s", key->realm);
    return FAIL(fault, FAULT_KERBEROS,
                "%.400s has no key for nfs/HOST%s%s, where HOST is the name by which clients reach "
                "this server; add that principal to the realm, and export it with ktadd or adcli",
                keytab->path, *realm ? "@" : "", realm);
}

/* The name goes into krb5.conf and the table of users. */
static int check_realm_name(const char *realm, struct fault *fault)
{
    static const char allowed[] =
        "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-";

    if (!*realm || realm[strspn(realm, allowed)] || strlen(realm) > REALM_NAME_MAX)
        return FAIL(fault, FAULT_KERBEROS,
                    "cannot join the realm '%s'; its name must have 1 to %d ASCII letters, digits, "
                    "'.', '_' and '-'",
                    realm, REALM_NAME_MAX);
    return 0;
}

static bool is_ours(const struct site_key *key, const char *realm)
{
    return is_for(key, NFS_SERVICE_NAME, realm) || is_for(key, POLICY_SERVICE_NAME, realm);
}

static int require_aes(const struct keytab *keytab, const char *realm, struct fault *fault)
{
    for (const struct site_key *key = keytab->keys; key < keytab->keys + keytab->count; key++)
        if (is_ours(key, realm) && !find_aes(keytab, key->service, realm, key->host))
            return FAIL(fault, FAULT_KERBEROS,
                        "%.400s has no AES key for %s/%s@%s, and weaker ones are not used; allow "
                        "AES for that principal, and export it again",
                        keytab->path, key->service, key->host, realm);
    return 0;
}

/* The two may be one keytab. */
static int require_separate_keys(const struct keytab *nfs, const struct keytab *policy,
                                 const char *realm, struct fault *fault)
{
    for (const struct site_key *key = nfs->keys; key < nfs->keys + nfs->count; key++) {
        if (!key->is_aes || !is_for(key, NFS_SERVICE_NAME, realm))
            continue;
        for (size_t i = 0; i < policy->count; i++)
            if ((policy != nfs || is_for(&policy->keys[i], POLICY_SERVICE_NAME, realm)) &&
                span_equal(policy->keys[i].secret, key->secret))
                return FAIL(fault, FAULT_KERBEROS,
                            "nfs and " POLICY_SERVICE_NAME " share a key in %.400s, so whoever "
                            "breaks into the policy service could pass for any user; give each an "
                            "account of its own and export them again, for `rtnfs server init` or "
                            "`set-keytab`",
                            policy->path);
    }
    return 0;
}

/* Only block ACLs and groups need the policy service's key, so a server may do without. */
static void warn_of_gaps(const struct keytab *keytab, const char *realm)
{
    for (const struct site_key *key = keytab->keys; key < keytab->keys + keytab->count; key++) {
        if (key != find_aes(keytab, NFS_SERVICE_NAME, realm, key->host))
            continue;
        if (!find_aes(keytab, POLICY_SERVICE_NAME, realm, key->host))
            log_warning("%s has no key for " POLICY_SERVICE_NAME
                        "/%s@%s, so `rtnfs acl` and `rtnfs group` will fail at that name; add the "
                        "principal, export it too, and run `rtnfs server set-keytab`",
                        keytab->path, key->host, realm);
    }
}

/* Any other key, such as the host's, stays out of the folder and its backups. */
static int save_keys(const struct keytab *keytab, const char *service, const char *realm,
                     const char *path, struct fault *fault)
{
    AUTO_FREE bool *chosen = calloc(keytab->count + 1, sizeof *chosen);

    if (!chosen)
        return FAIL(fault, FAULT_OTHER, "out of memory");
    for (size_t i = 0; i < keytab->count; i++)
        chosen[i] = keytab->keys[i].is_aes && is_for(&keytab->keys[i], service, realm);
    int result = keytab_save(keytab, chosen, path);
    if (result < 0)
        return FAIL(fault, FAULT_OTHER, "cannot write the server's %s: %s; check its disk", path,
                    strerror(-result));
    return 0;
}

static int take_keys(const struct keytab *keytab, const char *realm, struct fault *fault)
{
    TRY(require_aes(keytab, realm, fault));
    TRY(require_separate_keys(keytab, keytab, realm, fault));
    TRY(save_keys(keytab, NFS_SERVICE_NAME, realm, REALM_KEYTAB, fault));
    TRY(save_keys(keytab, POLICY_SERVICE_NAME, realm, REALM_POLICY_KEYTAB, fault));
    warn_of_gaps(keytab, realm);
    return 0;
}

int site_join(const char *path, struct fault *fault)
{
    SCOPED(keytab_clear) struct keytab keytab = {0};
    char realm[REALM_MAX] = "";

    TRY(keytab_load(path, &keytab, fault));
    TRY(require_nfs_key(&keytab, realm, fault));
    TRY(check_realm_name(realm, fault));
    TRY(folder_make("kdc", 0700, fault));
    TRY(folder_write(REALM_NAME_FILE, fault, "%s\n", realm));
    return take_keys(&keytab, realm, fault);
}

int site_check_keys(struct fault *fault)
{
    SCOPED(keytab_clear) struct keytab nfs = {0};
    SCOPED(keytab_clear) struct keytab policy = {0};
    char realm[REALM_MAX];

    TRY(realm_name(realm, fault));
    TRY(keytab_load(REALM_KEYTAB, &nfs, fault));
    TRY(keytab_load(POLICY_FOLDER "/keytab", &policy, fault));
    return require_separate_keys(&nfs, &policy, realm, fault);
}

int site_replace_keys(const char *path, struct fault *fault)
{
    SCOPED(keytab_clear) struct keytab keytab = {0};
    char realm[REALM_MAX];

    if (!realm_is_joined())
        return FAIL(fault, FAULT_USAGE,
                    "this server has a realm of its own, which makes its keys; only one made with "
                    "`rtnfs server init --keytab` takes a keytab");
    TRY(realm_name(realm, fault));
    TRY(keytab_load(path, &keytab, fault));
    TRY(require_nfs_key(&keytab, realm, fault));
    return take_keys(&keytab, realm, fault);
}

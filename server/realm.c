#include "server/realm.h"

#include "common/files.h"
#include "common/text.h"
#include "policy/protocol.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>

/* docs/reference/performance.md has the measurements behind this choice. */
#define ENCTYPE "aes128-cts-hmac-sha1-96"
#define NEW_KEYTAB "run/new.keytab"

/* Takes the realm's name. */
#define CONFIGURATION_HEAD                                                                         \
    "# Generated from " SETTINGS_FILE " at each start.\n"                                          \
    "[libdefaults]\n"                                                                              \
    "  default_realm = %s\n"                                                                       \
    "  dns_lookup_kdc = false\n"                                                                   \
    "  dns_lookup_realm = false\n"                                                                 \
    "  dns_canonicalize_hostname = false\n"                                                        \
    "  rdns = false\n"                                                                             \
    "  qualify_shortname = \"\"\n"

enum {
    KEYTAB_MAX = 4096
};

static const char *const environment[] = {REALM_ENVIRONMENT, NULL};

bool realm_is_joined(void)
{
    return access(REALM_POLICY_KEYTAB, F_OK) == 0;
}

int realm_name(char out[REALM_MAX], struct fault *fault)
{
    AUTO_FREE char *text = NULL;

    TRY(folder_read(REALM_NAME_FILE, REALM_MAX, &text, fault));
    return text_format(out, REALM_MAX, "%.*s", (int)strcspn(text, "\r\n"), text);
}

/* Accepting a ticket takes no KDC. Ganesha asks for nfs/rtnfs, and is given any host's key. */
static int configure_joined(const char *realm, struct fault *fault)
{
    return folder_write("run/krb5.conf", fault,
                        CONFIGURATION_HEAD "  permitted_enctypes = aes\n"
                                           "  ignore_acceptor_hostname = true\n",
                        realm);
}

int realm_configure(const struct folder *folder, struct fault *fault)
{
    const struct settings *settings = &folder->settings;
    char realm[REALM_MAX];
    char address[sizeof settings->listen + sizeof "[]:65535"];
    bool ipv6 = strchr(settings->listen, ':');

    TRY(realm_name(realm, fault));
    TRY(text_format(address, sizeof address, ipv6 ? "[%s]:%u" : "%s:%u", settings->listen,
                    settings->port + PORT_KDC));
    TRY(folder_make("run", 0700, fault));
    if (realm_is_joined())
        return configure_joined(realm, fault);
    return folder_write("run/krb5.conf", fault,
                        CONFIGURATION_HEAD "  permitted_enctypes = " ENCTYPE "\n"
                                           "[realms]\n"
                                           "  %s = {\n"
                                           "    database_name = kdc/principal\n"
                                           "    key_stash_file = kdc/master.keytab\n"
                                           "    master_key_type = " ENCTYPE "\n"
                                           "    supported_enctypes = " ENCTYPE ":normal\n"
                                           "    kdc_listen = %s\n"
                                           "    kdc_tcp_listen = %s\n"
                                           "  }\n"
                                           "[dbmodules]\n"
                                           "  %s = {\n"
                                           "    disable_last_success = true\n"
                                           "    disable_lockout = true\n"
                                           "  }\n"
                                           "[kdcdefaults]\n"
                                           "  kdc_tcp_listen_backlog = 128\n"
                                           "[logging]\n"
                                           "  default = STDERR\n",
                        realm, realm, address, address, realm);
}

/* Each word is an argument of its own, so kadmin parses none of them as a command line. */
static int kadmin(const char *const words[4], struct fault *fault)
{
    const char *const arguments[] = {"kadmin.local", "-p",     "rtnfs/admin", words[0],
                                     words[1],       words[2], words[3],      NULL};

    return program_run(&(struct program){"krb5-admin-server", arguments, environment}, "", fault);
}

int realm_export_keys(const char *principal, const char *keytab, struct fault *fault)
{
    struct fault absent;
    const bool is_new = kadmin((const char *[4]){"getprinc", principal}, &absent) < 0;

    if (is_new)
        TRY(kadmin((const char *[4]){"addprinc", "-nokey", principal}, fault));
    unlink(keytab);
    TRY(kadmin((const char *[4]){"ktadd", "-k", keytab, principal}, fault));
    return !is_new;
}

static int copy_policy_keys(const char *keytab)
{
    AUTO_CLOSE int fd = open(REALM_POLICY_KEYTAB, O_RDONLY | O_CLOEXEC);
    AUTO_FREE uint8_t *bytes = fd < 0 ? NULL : malloc(REALM_KEYTAB_BYTES_MAX);
    size_t size = 0;

    if (!bytes)
        return -errno;
    int result = fd_read_all(fd, bytes, REALM_KEYTAB_BYTES_MAX, &size);
    if (result == 0)
        result = file_replace(keytab, span_of(bytes, size), 0600);
    explicit_bzero(bytes, size);
    return result;
}

int realm_policy_keys(const char *keytab, struct fault *fault)
{
    if (!realm_is_joined())
        return realm_export_keys(POLICY_SERVICE_NAME "/" REALM_HOST, keytab, fault);
    int result = copy_policy_keys(keytab);
    if (result < 0)
        return FAIL(fault, FAULT_OTHER,
                    "cannot copy the server's " REALM_POLICY_KEYTAB ": %s; check its disk",
                    strerror(-result));
    return 0;
}

int realm_forget(const struct folder *folder, const char *principal, struct fault *fault)
{
    struct fault absent;

    TRY(realm_configure(folder, fault));
    if (kadmin((const char *[4]){"getprinc", principal}, &absent) < 0)
        return 0;
    return kadmin((const char *[4]){"delprinc", "-force", principal}, fault);
}

/* Nobody needs the master password again: the KDC reads the stashed key. */
static int create_database(struct fault *fault)
{
    static const char *const arguments[] = {"kdb5_util", "create", "-s", NULL};
    uint8_t random[32];
    char password[2 * sizeof random + 1];
    char typed_twice[2 * sizeof password + 1];
    int result;

    TRY(random_fill(random, sizeof random));
    text_hex(random, sizeof random, password);
    TRY(text_format(typed_twice, sizeof typed_twice, "%s\n%s\n", password, password));
    result = program_run(&(struct program){"krb5-kdc", arguments, environment}, typed_twice, fault);
    explicit_bzero(random, sizeof random);
    explicit_bzero(password, sizeof password);
    explicit_bzero(typed_twice, sizeof typed_twice);
    return result;
}

int realm_create(const struct folder *folder, struct fault *fault)
{
    uint32_t suffix; /* so that one client can tell the realms of two servers apart */

    TRY(random_fill(&suffix, sizeof suffix));
    TRY(folder_make("kdc", 0700, fault));
    TRY(folder_write(REALM_NAME_FILE, fault, "RTNFS-%08X\n", suffix));
    TRY(realm_configure(folder, fault));
    TRY(create_database(fault));
    return realm_export_keys("nfs/" REALM_HOST, REALM_KEYTAB, fault);
}

static int take_keytab(struct profile *out, struct fault *fault)
{
    AUTO_CLOSE int fd = open(NEW_KEYTAB, O_RDONLY | O_CLOEXEC);

    unlink(NEW_KEYTAB);
    out->keytab = malloc(KEYTAB_MAX);
    if (fd < 0 || !out->keytab || fd_read_all(fd, out->keytab, KEYTAB_MAX, &out->keytab_size) < 0)
        return FAIL(fault, FAULT_OTHER, "kadmin.local wrote no keytab; check the server's disk");
    return 0;
}

int realm_issue(const struct folder *folder, const char *user, struct profile *out,
                struct fault *fault)
{
    TRY(realm_name(out->realm, fault));
    TRY(text_format(out->principal, sizeof out->principal, "%s@%s", user, out->realm));
    TRY(text_format(out->service, sizeof out->service, "nfs/" REALM_HOST "@%s", out->realm));
    out->nfs_port = folder->settings.port + PORT_NFS;
    out->kdc_port = folder->settings.port + PORT_KDC;
    out->policy_port = folder->settings.port + PORT_POLICY;
    TRY(realm_configure(folder, fault));
    const int had_keys = realm_export_keys(out->principal, NEW_KEYTAB, fault);
    TRY(had_keys);
    TRY(take_keytab(out, fault));
    return had_keys;
}

int kdc_launch(const struct folder *folder, bool attached, struct process *out, struct fault *fault)
{
    static const char *const arguments[] = {"krb5kdc", "-n", NULL};

    (void)folder;
    return process_start("kdc", &(struct program){"krb5-kdc", arguments, environment}, attached,
                         out, fault);
}

/* The server's Kerberos realm, kept in kdc/: an MIT one of its own, or a site's (site.h). */
#pragma once

#include "rpcsec_gss/profile.h"
#include "server/folder.h"
#include "server/process.h"

/* The service is nfs/rtnfs whatever the machine is called, so nothing depends on DNS. */
#define REALM_HOST "rtnfs"
#define REALM_KEYTAB "kdc/nfs.keytab"
#define REALM_NAME_FILE "kdc/realm"
/* Only a server that has joined a realm has this. It may hold no key. */
#define REALM_POLICY_KEYTAB "kdc/policy.keytab"

enum {
    REALM_MAX = 256,
    REALM_KEYTAB_BYTES_MAX = 1 << 20
};

/* Keeps the Kerberos library from every file outside the folder, and Ganesha from other users. */
#define REALM_ENVIRONMENT                                                                          \
    "KRB5_CONFIG=run/krb5.conf", "KRB5_KDC_PROFILE=run/krb5.conf", "KRB5_KTNAME=" REALM_KEYTAB,    \
        "KRB5_CLIENT_KTNAME=MEMORY:none", "KRB5CCNAME=MEMORY:none", "GSS_MECH_CONFIG=/dev/null",   \
        "RTNFS_USERS_SCOPE=all"

MUST_CHECK int realm_create(const struct folder *folder, struct fault *fault);

/* Whether the realm is a site's. Then the server has no KDC. */
bool realm_is_joined(void);
MUST_CHECK int realm_name(char out[REALM_MAX], struct fault *fault);

/* Writes the policy service's keys to a new keytab. */
MUST_CHECK int realm_policy_keys(const char *keytab, struct fault *fault);

/* Deletes a principal from the server's own realm, if it is there. */
MUST_CHECK int realm_forget(const struct folder *folder, const char *principal,
                            struct fault *fault);

/* Gives a principal new keys and writes them to a new keytab. Returns 0 if it is new, or else 1. */
MUST_CHECK int realm_export_keys(const char *principal, const char *keytab, struct fault *fault);

/* The same for a user, whose older profile then gets no ticket. The name must be valid. */
MUST_CHECK int realm_issue(const struct folder *folder, const char *user, struct profile *out,
                           struct fault *fault);

/* Writes run/krb5.conf, which every program of the server reads. */
MUST_CHECK int realm_configure(const struct folder *folder, struct fault *fault);

MUST_CHECK int kdc_launch(const struct folder *folder, bool attached, struct process *out,
                          struct fault *fault);

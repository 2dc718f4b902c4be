/* The server's own MIT Kerberos realm, kept in kdc/. */
#pragma once

#include "cli/server/folder.h"
#include "cli/server/process.h"
#include "rpcsec_gss/profile.h"

/* The service is nfs/rtnfs whatever the machine is called, so nothing depends on DNS. */
#define REALM_HOST "rtnfs"
#define REALM_KEYTAB "kdc/nfs.keytab"

/* Keeps the Kerberos library from every file outside the folder. */
#define REALM_ENVIRONMENT                                                                          \
    "KRB5_CONFIG=run/krb5.conf", "KRB5_KDC_PROFILE=run/krb5.conf", "KRB5_KTNAME=" REALM_KEYTAB,    \
        "KRB5_CLIENT_KTNAME=MEMORY:none", "KRB5CCNAME=MEMORY:none", "KRB5RCACHEDIR=run",           \
        "GSS_MECH_CONFIG=/dev/null"

MUST_CHECK int realm_create(const struct folder *folder, struct fault *fault);

/* Gives a principal new keys, making it if need be, and writes them to a new keytab. */
MUST_CHECK int realm_export_keys(const char *principal, const char *keytab, struct fault *fault);

/* Gives the user new keys, which makes any older profile useless. The name must be valid. */
MUST_CHECK int realm_issue(const struct folder *folder, const char *user, struct profile *out,
                           struct fault *fault);

/* Writes run/krb5.conf, which every program of the server reads. */
MUST_CHECK int realm_configure(const struct folder *folder, struct fault *fault);

MUST_CHECK int kdc_launch(const struct folder *folder, bool attached, struct process *out,
                          struct fault *fault);

/* Getting a service ticket with a profile's key, whatever this machine's Kerberos settings are. */
#pragma once

#include "rpcsec_gss/profile.h"

#include <krb5.h>

/* A Kerberos context that reads no configuration. */
MUST_CHECK int login_context_new(krb5_context *out);

/* Asks the KDC on host, over TCP, for a bounded time. The cache changes only on success. */
MUST_CHECK int login_run(krb5_context kerberos, const struct profile *profile, const char *host,
                         krb5_ccache cache, int64_t *lifetime_s, struct fault *fault);

/* One exchange with a KDC over TCP. reply->data has room for CONTEXT_TOKEN_MAX bytes. */
MUST_CHECK int login_ask_kdc(const char *host, uint16_t port, const krb5_data *request,
                             krb5_data *reply);

/* What to do about a Kerberos error code, or the fallback if it is not a common one. */
const char *login_remedy(int32_t code, const char *fallback);

#include "rpcsec_gss/login.h"

#include "common/clock.h"
#include "common/files.h"
#include "rpcsec_gss/stream.h"

#include <arpa/inet.h>
#include <profile.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>

enum {
    KDC_TIMEOUT_S = 10
};

/* Everything that one attempt must release. */
struct attempt {
    krb5_context kerberos;
    int keytab_fd;
    krb5_keytab keytab;
    krb5_principal client;
    krb5_get_init_creds_opt *options;
    krb5_init_creds_context exchange;
    krb5_data request;
    krb5_data realm;
    krb5_creds ticket;
};

static void attempt_clear(struct attempt *attempt)
{
    krb5_context kerberos = attempt->kerberos;

    krb5_free_cred_contents(kerberos, &attempt->ticket);
    krb5_free_data_contents(kerberos, &attempt->realm);
    krb5_free_data_contents(kerberos, &attempt->request);
    krb5_init_creds_free(kerberos, attempt->exchange);
    krb5_get_init_creds_opt_free(kerberos, attempt->options);
    krb5_free_principal(kerberos, attempt->client);
    if (attempt->keytab)
        krb5_kt_close(kerberos, attempt->keytab);
    close_scoped(&attempt->keytab_fd);
}

int login_context_new(krb5_context *out)
{
    profile_t empty;
    krb5_error_code code;

    if (profile_init(NULL, &empty))
        return -ENOMEM;
    code = krb5_init_context_profile(empty, 0, out);
    profile_release(empty);
    return code ? -ENOMEM : 0;
}

const char *login_remedy(int32_t code, const char *fallback)
{
    switch (code) {
    case KRB5KRB_AP_ERR_SKEW:
    case KRB5KRB_AP_ERR_TKT_NYV:
    case KRB5_KDCREP_SKEW:
        return "that is clock skew, so set the clocks of this machine, the server and the KDC";
    case KRB5_KDC_UNREACH:
    case KRB5_REALM_CANT_RESOLVE:
        return "start the KDC, or correct its address in krb5.conf";
    case KRB5KDC_ERR_S_PRINCIPAL_UNKNOWN:
        return "name the server as its nfs/ principal does, or use a profile from this server";
    case KRB5KRB_AP_ERR_NOT_US:
    case KRB5KRB_AP_ERR_NOKEY:
    case KRB5KRB_AP_ERR_BADKEYVER:
    case KRB5KRB_AP_ERR_BAD_INTEGRITY:
    case KRB5KRB_AP_WRONG_PRINC:
        return "check that the port is this realm's server, and that its keytab has the current "
               "service key";
    default:
        return fallback;
    }
}

static krb5_error_code prepare(struct attempt *attempt, const struct profile *profile)
{
    krb5_context kerberos = attempt->kerberos;
    char name[64];
    krb5_error_code code;

    /* The library reads a keytab only by name, so give it one that is on no disk. */
    attempt->keytab_fd = memfd_create("keytab", MFD_CLOEXEC);
    if (attempt->keytab_fd < 0)
        return errno;
    snprintf(name, sizeof name, "FILE:/proc/self/fd/%d", attempt->keytab_fd);
    code = -fd_write_all(attempt->keytab_fd, span_of(profile->keytab, profile->keytab_size));
    if (!code)
        code = krb5_kt_resolve(kerberos, name, &attempt->keytab);
    if (!code)
        code = krb5_set_default_realm(kerberos, profile->realm);
    if (!code)
        code = krb5_parse_name(kerberos, profile->principal, &attempt->client);
    if (!code)
        code = krb5_get_init_creds_opt_alloc(kerberos, &attempt->options);
    if (!code)
        code = krb5_init_creds_init(kerberos, attempt->client, NULL, NULL, 0, attempt->options,
                                    &attempt->exchange);
    if (!code)
        code = krb5_init_creds_set_keytab(kerberos, attempt->exchange, attempt->keytab);
    return code ? code : krb5_init_creds_set_service(kerberos, attempt->exchange, profile->service);
}

/* RFC 4120 section 7.2.2. The KDC closes the connection after each reply. */
int login_ask_kdc(const char *host, uint16_t port, const krb5_data *request, krb5_data *reply)
{
    AUTO_CLOSE int fd = stream_connect(host, port, STREAM_ANY_PORT);
    int64_t deadline_ns = clock_now_ns() + KDC_TIMEOUT_S * NS_PER_S;
    uint32_t length = htonl(request->length);
    struct iovec pieces[] = {{&length, sizeof length}, {request->data, request->length}};

    TRY(fd);
    TRY(stream_send(fd, pieces, COUNT_OF(pieces)));
    TRY(stream_receive(fd, &length, sizeof length, deadline_ns));
    reply->length = ntohl(length);
    if (reply->length > CONTEXT_TOKEN_MAX)
        return -EMSGSIZE;
    return stream_receive(fd, reply->data, reply->length, deadline_ns);
}

/* Stepping by hand keeps the library from looking for a KDC itself. Returns a network error. */
static int converse(struct attempt *attempt, const char *host, uint16_t port, krb5_error_code *code)
{
    AUTO_FREE char *buffer = malloc(CONTEXT_TOKEN_MAX);
    krb5_data reply = {.data = buffer};

    while (buffer) {
        unsigned flags = 0;

        krb5_free_data_contents(attempt->kerberos, &attempt->request);
        krb5_free_data_contents(attempt->kerberos, &attempt->realm);
        *code = krb5_init_creds_step(attempt->kerberos, attempt->exchange, &reply,
                                     &attempt->request, &attempt->realm, &flags);
        if (*code || !(flags & KRB5_INIT_CREDS_STEP_FLAG_CONTINUE))
            return 0;
        TRY(login_ask_kdc(host, port, &attempt->request, &reply));
    }
    return -ENOMEM;
}

static int refused(krb5_context kerberos, const struct profile *profile, krb5_error_code code,
                   struct fault *fault)
{
    static const char new_profile[] = "ask for a new profile from 'rtnfs server add-user'";
    const char *cause = krb5_get_error_message(kerberos, code);
    /* Here a failed decryption is about the user's key, not the service's. */
    bool own_key = code == KRB5KRB_AP_ERR_BAD_INTEGRITY;
    const char *remedy = own_key ? new_profile : login_remedy(code, new_profile);

    if (code == KRB5KDC_ERR_C_PRINCIPAL_UNKNOWN)
        remedy =
            "the user was removed or the profile is another server's, so ask for a new profile "
            "from 'rtnfs server add-user'";
    fault_set(fault, FAULT_KERBEROS, "cannot get a Kerberos ticket for %s: %s; %s",
              profile->principal, cause, remedy);
    krb5_free_error_message(kerberos, cause);
    return -ECANCELED;
}

int login_run(krb5_context kerberos, const struct profile *profile, const char *host,
              krb5_ccache cache, int64_t *lifetime_s, struct fault *fault)
{
    SCOPED(attempt_clear) struct attempt attempt = {.kerberos = kerberos, .keytab_fd = -1};
    const krb5_ticket_times *times = &attempt.ticket.times;
    krb5_error_code code = prepare(&attempt, profile);
    int result = code ? 0 : converse(&attempt, host, profile->kdc_port, &code);

    if (result < 0)
        return FAIL(fault, FAULT_KERBEROS,
                    "the KDC at %s port %u does not answer: %s; run 'rtnfs server start' there, "
                    "and let that port through",
                    host, profile->kdc_port, stream_error(result));
    if (!code)
        code = krb5_init_creds_get_creds(kerberos, attempt.exchange, &attempt.ticket);
    if (!code)
        code = krb5_cc_initialize(kerberos, cache, attempt.client);
    if (!code)
        code = krb5_cc_store_cred(kerberos, cache, &attempt.ticket);
    if (code)
        return refused(kerberos, profile, code, fault);
    *lifetime_s = (uint32_t)times->endtime - (uint32_t)times->authtime;
    return 0;
}

#include "rpcsec_gss/credentials.h"

#include "common/text.h"
#include "rpcsec_gss/initiator.h"
#include "rpcsec_gss/login.h"

#include <gssapi/gssapi_ext.h>
#include <gssapi/gssapi_krb5.h>
#include <stdio.h>
#include <string.h>
#include <time.h>

#define KINIT "run 'kinit', or give --profile"

enum {
    REMEDY_BYTES = 600
};

struct credentials {
    const struct profile *profile; /* NULL, or points to the next field */
    struct profile for_service;    /* borrows the keytab */
    char host[256];
    char principal[256];
    gss_name_t own_name; /* without a profile */
    char cache_name[256];
    gss_name_t service;
    bool is_nfs;

    /* With a profile; under lock. */
    pthread_mutex_t lock;
    krb5_context kerberos;
    krb5_ccache cache;
    time_t renew_at;
    time_t expiry;
};

static void credential_clear(gss_cred_id_t *credential)
{
    OM_uint32 minor;

    if (*credential)
        gss_release_cred(&minor, credential);
}

static int gss_fault(struct fault *fault, const char *what, OM_uint32 major, OM_uint32 minor,
                     const char *remedy)
{
    SCOPED(token_clear) gss_buffer_desc text = {0};
    OM_uint32 ignored;
    OM_uint32 more = 0;

    if (!minor || gss_display_status(&ignored, minor, GSS_C_MECH_CODE, GSS_C_NO_OID, &more, &text))
        gss_display_status(&ignored, major, GSS_C_GSS_CODE, GSS_C_NO_OID, &more, &text);
    return FAIL(fault, FAULT_KERBEROS, "%s: %.*s; %s", what, (int)text.length,
                text.value ? (const char *)text.value : "", login_remedy((int32_t)minor, remedy));
}

static int import_name(const char *text, gss_const_OID type, gss_name_t *out, struct fault *fault)
{
    gss_buffer_desc buffer = {strlen(text), (void *)text};
    OM_uint32 minor;
    OM_uint32 major = gss_import_name(&minor, &buffer, (gss_OID)type, out);

    return major ? gss_fault(fault, "cannot name the service", major, minor, "check the name") : 0;
}

/* A later login may have another default cache than the one that this process reads. */
static const char *kinit_remedy(const struct credentials *credentials, char out[REMEDY_BYTES])
{
    if (!credentials->own_name)
        return KINIT;
    snprintf(out, REMEDY_BYTES, "run 'kinit -c %s %s'", credentials->cache_name,
             credentials->principal);
    return out;
}

/* Asked anew each time, so that a later kinit is noticed; but only for the same principal. */
static int acquire_default(struct credentials *credentials, gss_cred_id_t *out, struct fault *fault)
{
    gss_OID_set_desc mechanisms = {1, (gss_OID)gss_mech_krb5};
    OM_uint32 lifetime_s = 0;
    OM_uint32 minor;
    OM_uint32 major = gss_acquire_cred(&minor, credentials->own_name, GSS_C_INDEFINITE, &mechanisms,
                                       GSS_C_INITIATE, out, NULL, &lifetime_s);
    char remedy[REMEDY_BYTES];

    if (major && major != GSS_S_CREDENTIALS_EXPIRED)
        return gss_fault(fault, "there is no Kerberos ticket", major, minor,
                         kinit_remedy(credentials, remedy));
    if (major || !lifetime_s)
        return FAIL(fault, FAULT_KERBEROS, "the Kerberos ticket has expired; %s",
                    kinit_remedy(credentials, remedy));
    return 0;
}

/* From half of the ticket's life on. */
static int renew_if_due(struct credentials *credentials, struct fault *fault)
{
    time_t now = time(NULL);
    int64_t lifetime_s;

    if (now < credentials->renew_at)
        return 0;
    TRY(login_run(credentials->kerberos, credentials->profile, credentials->host,
                  credentials->cache, &lifetime_s, fault));
    credentials->renew_at = now + lifetime_s / 2;
    credentials->expiry = now + lifetime_s;
    return 0;
}

/*
 * Near a ticket's end GSS tries to get another by itself, with the machine's client keytab and a
 * KDC that it looks for in DNS. An empty keytab stops it before it asks anyone.
 */
static int import_ticket(struct credentials *credentials, gss_cred_id_t *out, struct fault *fault)
{
    gss_OID_set_desc mechanisms = {1, (gss_OID)gss_mech_krb5};
    char cache[128];
    gss_key_value_element_desc places[] = {{"ccache", cache}, {"client_keytab", "MEMORY:empty"}};
    gss_key_value_set_desc store = {COUNT_OF(places), places};
    OM_uint32 minor;
    OM_uint32 major;

    snprintf(cache, sizeof cache, "MEMORY:%s",
             krb5_cc_get_name(credentials->kerberos, credentials->cache));
    major = gss_acquire_cred_from(&minor, GSS_C_NO_NAME, GSS_C_INDEFINITE, &mechanisms,
                                  GSS_C_INITIATE, &store, out, NULL, NULL);
    return major ? gss_fault(fault, "cannot use the ticket", major, minor, "try again") : 0;
}

/* Until the ticket's end, a KDC that is down does no harm. */
static int acquire_own(struct credentials *credentials, gss_cred_id_t *out, struct fault *fault)
{
    struct fault failure;

    if (renew_if_due(credentials, &failure) < 0 && time(NULL) >= credentials->expiry) {
        *fault = failure;
        return -ECANCELED;
    }
    return import_ticket(credentials, out, fault);
}

int credentials_refresh(struct credentials *credentials, struct fault *fault)
{
    WITH_LOCK(&credentials->lock);

    return credentials->profile ? renew_if_due(credentials, fault) : 0;
}

static int find_own_name(struct credentials *credentials, const char *ticketless,
                         struct fault *fault)
{
    SCOPED(credential_clear) gss_cred_id_t credential = GSS_C_NO_CREDENTIAL;
    OM_uint32 minor;
    const int result =
        acquire_default(credentials, &credential, ticketless ? &(struct fault){0} : fault);

    if (result < 0)
        TRY(ticketless
                ? import_name(ticketless, GSS_KRB5_NT_PRINCIPAL_NAME, &credentials->own_name, fault)
                : result);
    if ((result == 0 &&
         gss_inquire_cred(&minor, credential, &credentials->own_name, NULL, NULL, NULL)) ||
        name_display(credentials->own_name, credentials->principal) < 0)
        return FAIL(fault, FAULT_KERBEROS, "the Kerberos ticket has no usable name; " KINIT);
    return 0;
}

static int use_default(struct credentials *credentials, const char *name, const char *ticketless,
                       struct fault *fault)
{
    char service[2 * sizeof credentials->host];

    TRY(find_own_name(credentials, ticketless, fault));
    if (krb5_init_context(&credentials->kerberos))
        return FAIL(fault, FAULT_KERBEROS, "cannot read Kerberos's settings; check krb5.conf");
    snprintf(credentials->cache_name, sizeof credentials->cache_name, "%s",
             krb5_cc_default_name(credentials->kerberos) ?: "");
    snprintf(service, sizeof service, "%s@%s", name ? name : "nfs", credentials->host);
    return import_name(service, GSS_C_NT_HOSTBASED_SERVICE, &credentials->service, fault);
}

static int use_profile(struct credentials *credentials, const struct profile *given,
                       const char *name, struct fault *fault)
{
    struct profile *profile = &credentials->for_service;

    *profile = *given;
    credentials->profile = profile;
    if (name && text_format(profile->service, sizeof profile->service, "%s%s", name,
                            given->service + strcspn(given->service, "/@")) < 0)
        return FAIL(fault, FAULT_OTHER, "the profile's service has too long a name; reissue it");
    memcpy(credentials->principal, profile->principal, sizeof credentials->principal);
    if (login_context_new(&credentials->kerberos) < 0 ||
        krb5_cc_new_unique(credentials->kerberos, "MEMORY", NULL, &credentials->cache))
        return FAIL(fault, FAULT_OTHER, "out of memory; free some and try again");
    /* A full principal, unlike a host-based name, is never looked up in DNS. */
    return import_name(profile->service, GSS_KRB5_NT_PRINCIPAL_NAME, &credentials->service, fault);
}

static int make(const char *service, const char *ticketless, const struct profile *profile,
                const char *host, struct credentials **out, struct fault *fault)
{
    AUTO(credentials_free) struct credentials *credentials = malloc(sizeof *credentials);

    if (!credentials)
        return FAIL(fault, FAULT_OTHER, "out of memory; free some and try again");
    *credentials = (struct credentials){.is_nfs = !service, .lock = PTHREAD_MUTEX_INITIALIZER};
    if (text_format(credentials->host, sizeof credentials->host, "%s", host) < 0)
        return FAIL(fault, FAULT_USAGE, "the host name is too long; use 255 bytes at most");
    TRY(profile ? use_profile(credentials, profile, service, fault)
                : use_default(credentials, service, ticketless, fault));
    *out = TAKE(credentials);
    return 0;
}

int credentials_new(const struct profile *profile, const char *host, struct credentials **out,
                    struct fault *fault)
{
    return make(NULL, NULL, profile, host, out, fault);
}

int credentials_new_as(const char *principal, const struct profile *profile, const char *host,
                       struct credentials **out, struct fault *fault)
{
    return make(NULL, principal, profile, host, out, fault);
}

int credentials_new_for(const char *service, const struct profile *profile, const char *host,
                        struct credentials **out, struct fault *fault)
{
    return make(service, NULL, profile, host, out, fault);
}

void credentials_free(struct credentials *credentials)
{
    name_clear(&credentials->own_name);
    name_clear(&credentials->service);
    if (credentials->cache)
        krb5_cc_destroy(credentials->kerberos, credentials->cache);
    krb5_free_context(credentials->kerberos);
    free(credentials);
}

const char *credentials_principal(const struct credentials *credentials)
{
    return credentials->principal;
}

const char *credentials_cache(const struct credentials *credentials)
{
    return credentials->cache_name;
}

int initiator_start(struct credentials *credentials, gss_ctx_id_t *gss, gss_buffer_desc *token,
                    struct fault *fault)
{
    WITH_LOCK(&credentials->lock);
    SCOPED(credential_clear) gss_cred_id_t credential = GSS_C_NO_CREDENTIAL;
    OM_uint32 minor;
    OM_uint32 major;
    char remedy[REMEDY_BYTES];

    TRY((credentials->profile ? acquire_own : acquire_default)(credentials, &credential, fault));
    major = gss_init_sec_context(
        &minor, credential, gss, credentials->service, (gss_OID)gss_mech_krb5, CONTEXT_FLAGS, 0,
        GSS_C_NO_CHANNEL_BINDINGS, GSS_C_NO_BUFFER, NULL, token, NULL, NULL);
    if (major == GSS_S_CONTINUE_NEEDED)
        return 0;
    credentials->renew_at = 0;
    if (!credentials->is_nfs && (int32_t)minor == KRB5KDC_ERR_S_PRINCIPAL_UNKNOWN)
        return FAIL(fault, FAULT_KERBEROS,
                    "the realm has no principal for it on %s; ask that server's administrator to "
                    "add one, as 'rtnfs server set-keytab --help' says",
                    credentials->host);
    return gss_fault(fault, "cannot get a Kerberos ticket for the server", major, minor,
                     credentials->profile ? "set this machine's clock"
                                          : kinit_remedy(credentials, remedy));
}

int initiator_finish(struct credentials *credentials, gss_ctx_id_t *gss,
                     const struct init_result *answer, int64_t *lifetime_s, struct fault *fault)
{
    gss_buffer_desc input = {answer->token.size, (void *)answer->token.data};
    SCOPED(token_clear) gss_buffer_desc output = {0};
    OM_uint32 flags = 0;
    OM_uint32 left_s = 0;
    OM_uint32 minor;
    OM_uint32 major;

    if (answer->major)
        return initiator_rejected(credentials, answer->minor, fault);
    major = gss_init_sec_context(&minor, GSS_C_NO_CREDENTIAL, gss, credentials->service,
                                 (gss_OID)gss_mech_krb5, CONTEXT_FLAGS, 0,
                                 GSS_C_NO_CHANNEL_BINDINGS, &input, NULL, &output, &flags, &left_s);
    if (major || (flags & CONTEXT_FLAGS) != CONTEXT_FLAGS)
        return gss_fault(fault, "the server did not prove who it is", major, minor,
                         "check the host and port");
    *lifetime_s = left_s;
    return 0;
}

int initiator_rejected(struct credentials *credentials, uint32_t minor, struct fault *fault)
{
    WITH_LOCK(&credentials->lock);

    credentials->renew_at = 0;
    return FAIL(fault, FAULT_KERBEROS, "%s rejects the Kerberos ticket of %s (%s); %s",
                credentials->host, credentials->principal,
                minor ? error_message((int32_t)minor) : "it gives no reason",
                login_remedy((int32_t)minor, "check that its keytab has the current service key, "
                                             "and that the clocks agree"));
}

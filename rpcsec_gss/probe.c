#include "rpcsec_gss/probe.h"

#include "rpcsec_gss/initiator.h"
#include "rpcsec_gss/login.h"
#include "rpcsec_gss/stream.h"

#include <string.h>
#include <time.h>

/*
 * Every KRB-ERROR carries the KDC's time (RFC 4120 section 5.9.1). Asking as a principal that does
 * not exist draws one, and counts against nobody's password.
 */
#define NOBODY "rtnfs-doctor"

struct inquiry {
    krb5_context kerberos;
    krb5_principal client;
    krb5_init_creds_context exchange;
    krb5_data request;
    krb5_data realm;
    krb5_error *error;
};

static void inquiry_clear(struct inquiry *inquiry)
{
    if (!inquiry->kerberos)
        return;
    krb5_free_error(inquiry->kerberos, inquiry->error);
    krb5_free_data_contents(inquiry->kerberos, &inquiry->realm);
    krb5_free_data_contents(inquiry->kerberos, &inquiry->request);
    krb5_init_creds_free(inquiry->kerberos, inquiry->exchange);
    krb5_free_principal(inquiry->kerberos, inquiry->client);
    krb5_free_context(inquiry->kerberos);
}

static krb5_error_code begin(struct inquiry *inquiry)
{
    krb5_error_code code = krb5_parse_name(inquiry->kerberos, NOBODY, &inquiry->client);

    if (!code)
        code = krb5_init_creds_init(inquiry->kerberos, inquiry->client, NULL, NULL, 0, NULL,
                                    &inquiry->exchange);
    return code ? code : krb5_init_creds_set_service(inquiry->kerberos, inquiry->exchange, NOBODY);
}

static int ask_by_profile(struct inquiry *inquiry, const struct profile *profile, const char *host,
                          struct fault *fault)
{
    AUTO_FREE char *buffer = malloc(CONTEXT_TOKEN_MAX);
    krb5_data reply = {.data = buffer};
    unsigned flags;

    if (!buffer || login_context_new(&inquiry->kerberos) < 0 ||
        krb5_set_default_realm(inquiry->kerberos, profile->realm) || begin(inquiry) ||
        krb5_init_creds_step(inquiry->kerberos, inquiry->exchange, &reply, &inquiry->request,
                             &inquiry->realm, &flags))
        return FAIL(fault, FAULT_OTHER, "out of memory; free some and try again");
    const int result = login_ask_kdc(host, profile->kdc_port, &inquiry->request, &reply);
    if (result < 0 && result != -EMSGSIZE)
        return FAIL(fault, FAULT_KERBEROS,
                    "cannot reach the KDC at %s port %u: %s; run 'rtnfs server start' there, and "
                    "let that port through",
                    host, profile->kdc_port, stream_error(result));
    if (result < 0 || krb5_rd_error(inquiry->kerberos, &reply, &inquiry->error))
        return FAIL(fault, FAULT_KERBEROS,
                    "%s port %u does not answer as a KDC; if the server's port has changed, ask "
                    "for a new profile",
                    host, profile->kdc_port);
    return 0;
}

static void prefer_realm_of_ticket(krb5_context kerberos)
{
    krb5_principal own;
    krb5_ccache cache;

    if (krb5_cc_default(kerberos, &cache))
        return;
    if (krb5_cc_get_principal(kerberos, cache, &own) == 0) {
        AUTO_FREE char *realm = strndup(own->realm.data, own->realm.length);

        krb5_set_default_realm(kerberos, realm);
        krb5_free_principal(kerberos, own);
    }
    krb5_cc_close(kerberos, cache);
}

static krb5_error_code on_reply(krb5_context kerberos, void *argument, krb5_error_code code,
                                const krb5_data *realm, const krb5_data *message,
                                const krb5_data *reply, krb5_data **replacement)
{
    struct inquiry *inquiry = argument;

    (void)realm, (void)message, (void)replacement;
    if (code)
        return code;
    if (!inquiry->error)
        (void)krb5_rd_error(kerberos, reply, &inquiry->error);
    return KRB5KRB_AP_ERR_MSG_TYPE; /* any failure ends the exchange */
}

static int ask_by_settings(struct inquiry *inquiry, struct fault *fault)
{
    krb5_error_code code = krb5_init_context(&inquiry->kerberos);

    if (!code) {
        prefer_realm_of_ticket(inquiry->kerberos);
        krb5_set_kdc_recv_hook(inquiry->kerberos, on_reply, inquiry);
        code = begin(inquiry);
    }
    if (!code)
        code = krb5_init_creds_get(inquiry->kerberos, inquiry->exchange);
    if (inquiry->error)
        return 0;
    return FAIL(fault, FAULT_KERBEROS, "no KDC tells the time: %s; check krb5.conf",
                error_message(code));
}

int probe_kdc_clock(const struct profile *profile, const char *host, int64_t *ahead_s,
                    struct fault *fault)
{
    SCOPED(inquiry_clear) struct inquiry inquiry = {0};

    TRY(profile ? ask_by_profile(&inquiry, profile, host, fault)
                : ask_by_settings(&inquiry, fault));
    /* The library's times are unsigned, so that they last past 2038. */
    *ahead_s = (int64_t)(uint32_t)inquiry.error->stime - time(NULL);
    return 0;
}

int probe_ticket(struct credentials *credentials, struct fault *fault)
{
    SCOPED(token_clear) gss_buffer_desc token = {0};
    gss_ctx_id_t gss = GSS_C_NO_CONTEXT;
    const int result = initiator_start(credentials, &gss, &token, fault);
    OM_uint32 minor;

    if (gss)
        gss_delete_sec_context(&minor, &gss, GSS_C_NO_BUFFER);
    return result;
}

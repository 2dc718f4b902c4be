/* The way to the server: its name, its ports, and Kerberos. */
#include "cli/doctor/checks.h"

#include "rpcsec_gss/client.h"
#include "rpcsec_gss/probe.h"

#include <inttypes.h>
#include <netdb.h>
#include <stdio.h>
#include <string.h>

#define OPEN_THE_PORT "let that TCP port through, check that the server is not stuck"
#define FIND_THE_KDC "start the KDC, check its address in krb5.conf"

enum {
    NFS_PROGRAM = 100003,
    NFS_VERSION = 4,
    SKEW_MAX_S = 300, /* the default of MIT Kerberos and of Active Directory */
};

DEFINE_AUTO(struct addrinfo, freeaddrinfo)

int check_name(struct diagnosis *diagnosis, struct fault *fault)
{
    const struct addrinfo hints = {.ai_socktype = SOCK_STREAM};
    AUTO(freeaddrinfo) struct addrinfo *found = NULL;
    const char *host = diagnosis->share->host;
    char address[NI_MAXHOST];

    diagnosis_await(diagnosis, FAULT_UNREACHABLE, "check /etc/resolv.conf and the network",
                    "the name server, asked for %s,", host);
    int code = getaddrinfo(host, NULL, &hints, &found);
    if (code == 0)
        code = getnameinfo(found->ai_addr, found->ai_addrlen, address, sizeof address, NULL, 0,
                           NI_NUMERICHOST);
    if (code)
        return FAIL(fault, FAULT_UNREACHABLE,
                    "the name %s does not resolve: %s; check its spelling and this machine's DNS, "
                    "or add it to /etc/hosts",
                    host, gai_strerror(code));
    if (strcmp(host, address) == 0)
        return diagnosis_conclude(diagnosis, 0, "%s is an address", host);
    return diagnosis_conclude(diagnosis, 0, "%s is %.100s%s", host, address,
                              found->ai_next ? ", among others" : "");
}

/* This needs no ticket, and even a refusal shows that a server is there. */
static int greet_nfs(struct diagnosis *diagnosis, uint16_t port, struct fault *fault)
{
    const struct rpc_settings settings = {.host = diagnosis->share->host,
                                          .port = port,
                                          .program = NFS_PROGRAM,
                                          .version = NFS_VERSION,
                                          .security = RPC_SEC_SYS};
    AUTO(rpc_client_free) struct rpc_client *client = NULL;
    struct fault cause = {0};

    diagnosis_await(diagnosis, FAULT_UNREACHABLE, OPEN_THE_PORT, "NFS at %s port %u", settings.host,
                    port);
    if (rpc_client_new(&settings, &client, &cause) == 0 || cause.kind == FAULT_DENIED)
        return 0;
    return FAIL(fault, cause.kind, "NFS: %s", cause.text);
}

/* Silence from the KDC of krb5.conf is of that kind. */
static void await_kdc(struct diagnosis *diagnosis, enum fault_kind kind)
{
    const struct profile *profile = diagnosis_profile(diagnosis);

    if (profile)
        diagnosis_await(diagnosis, FAULT_KERBEROS, OPEN_THE_PORT, "the KDC at %s port %u",
                        diagnosis->share->host, profile->kdc_port);
    else
        diagnosis_await(diagnosis, kind, FIND_THE_KDC, "the KDC");
}

int check_ports(struct diagnosis *diagnosis, struct fault *fault)
{
    const struct profile *profile = diagnosis_profile(diagnosis);
    const uint16_t port = share_nfs_port(diagnosis->share);
    int64_t ahead_s;

    TRY(greet_nfs(diagnosis, port, fault));
    if (!profile)
        return diagnosis_conclude(diagnosis, 0, "NFS answers at %u", port);
    await_kdc(diagnosis, FAULT_KERBEROS);
    TRY(probe_kdc_clock(profile, diagnosis->share->host, &ahead_s, fault));
    return diagnosis_conclude(diagnosis, 0, "NFS answers at %u, and the KDC at %u", port,
                              profile->kdc_port);
}

/* A ticket that is in the cache works with no KDC, so whether one is needed is for later. */
int check_clock(struct diagnosis *diagnosis, struct fault *fault)
{
    struct fault cause;
    int64_t ahead_s;

    await_kdc(diagnosis, FAULT_NONE);
    if (probe_kdc_clock(diagnosis_profile(diagnosis), diagnosis->share->host, &ahead_s, &cause) < 0)
        return diagnosis_conclude(diagnosis, NOT_CHECKED, "%.*s", (int)strcspn(cause.text, ";"),
                                  cause.text);
    if (imaxabs(ahead_s) > SKEW_MAX_S)
        return FAIL(fault, FAULT_KERBEROS,
                    "this machine's clock is %jd s %s the KDC's, and Kerberos allows %d; set the "
                    "one that is wrong, as with 'timedatectl set-ntp true'",
                    imaxabs(ahead_s), ahead_s > 0 ? "behind" : "ahead of", SKEW_MAX_S);
    return diagnosis_conclude(diagnosis, 0, "within %jd s of the KDC's", imaxabs(ahead_s) + 1);
}

int check_ticket(struct diagnosis *diagnosis, struct fault *fault)
{
    AUTO(credentials_free) struct credentials *credentials = NULL;
    const struct profile *profile = diagnosis_profile(diagnosis);

    await_kdc(diagnosis, FAULT_KERBEROS);
    TRY(credentials_new(profile, diagnosis->share->host, &credentials, fault));
    TRY(probe_ticket(credentials, fault));
    (void)snprintf(diagnosis->principal, sizeof diagnosis->principal, "%s",
                   credentials_principal(credentials));
    return diagnosis_conclude(diagnosis, 0, "%s, from %s", diagnosis->principal,
                              profile ? "the profile" : "kinit");
}

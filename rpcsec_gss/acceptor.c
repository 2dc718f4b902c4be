#include "rpcsec_gss/acceptor.h"

#include "common/clock.h"
#include "common/files.h"
#include "common/log.h"
#include "rpcsec_gss/window.h"

#include <gssapi/gssapi_ext.h>
#include <gssapi/gssapi_krb5.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <uthash.h>

enum {
    HANDLE_SIZE = 16
};

/* An established context. The table and each exchange hold a reference. */
struct peer {
    uint8_t handle[HANDLE_SIZE];
    char principal[256];
    int64_t login_time;
    time_t expiry;
    struct context context;
    struct acceptor *acceptor;
    void *record;
    atomic_uint references;

    /* Under the acceptor's lock. */
    struct window window;
    int64_t used_ns;
    bool listed;
    UT_hash_handle hh;
};

struct acceptor {
    struct acceptor_host host;
    pthread_mutex_t lock;
    struct peer *peers; /* by handle, under lock */
};

struct incoming {
    struct call_header header;
    struct span signed_part;
    struct gss_credential credential;
    struct authenticator verifier;
    struct reader body;
};

static void peer_put(struct peer *peer)
{
    OM_uint32 minor;

    if (atomic_fetch_sub(&peer->references, 1) > 1)
        return;
    if (peer->record)
        peer->acceptor->host.release(peer->record);
    else if (peer->context.gss)
        gss_delete_sec_context(&minor, &peer->context.gss, GSS_C_NO_BUFFER);
    free(peer);
}

static void unlist_locked(struct acceptor *acceptor, struct peer *peer)
{
    HASH_DEL(acceptor->peers, peer);
    peer->listed = false;
    peer_put(peer);
}

static void unlist(struct peer *peer)
{
    WITH_LOCK(&peer->acceptor->lock);

    if (peer->listed)
        unlist_locked(peer->acceptor, peer);
}

static void unlist_logins(struct acceptor *acceptor, const char *principal, int64_t before)
{
    struct peer *peer;
    struct peer *next;
    WITH_LOCK(&acceptor->lock);

    HASH_ITER (hh, acceptor->peers, peer, next)
        if (peer->login_time < before && strcmp(peer->principal, principal) == 0)
            unlist_locked(acceptor, peer);
}

static int64_t first_login_of(const struct peer *peer)
{
    const struct acceptor_host *host = &peer->acceptor->host;

    return host->first_login ? host->first_login(peer->principal) : 0;
}

static struct peer *older(struct peer *oldest, struct peer *other)
{
    return oldest && oldest->used_ns <= other->used_ns ? oldest : other;
}

/* Each new context removes at most one, so expired ones cannot pile up. */
static struct peer *choose_victim(struct acceptor *acceptor, const char *principal)
{
    struct peer *oldest = NULL;
    struct peer *oldest_own = NULL;
    struct peer *expired = NULL;
    unsigned own = 0;
    time_t now = time(NULL);

    for (struct peer *peer = acceptor->peers; peer; peer = peer->hh.next) {
        oldest = older(oldest, peer);
        if (peer->expiry <= now)
            expired = peer;
        if (strcmp(peer->principal, principal) == 0) {
            oldest_own = older(oldest_own, peer);
            own++;
        }
    }
    if (own >= ACCEPTOR_CONTEXTS_PER_PRINCIPAL)
        return oldest_own;
    if (expired)
        return expired;
    return HASH_COUNT(acceptor->peers) >= ACCEPTOR_CONTEXTS_MAX ? oldest : NULL;
}

static int list(struct acceptor *acceptor, struct peer *peer)
{
    WITH_LOCK(&acceptor->lock);
    struct peer *victim = choose_victim(acceptor, peer->principal);

    if (victim)
        unlist_locked(acceptor, victim);
    HASH_ADD(hh, acceptor->peers, handle, HANDLE_SIZE, peer);
    if (!peer->hh.tbl)
        return -ENOMEM;
    peer->used_ns = clock_now_ns();
    peer->listed = true;
    peer->references++;
    return 0;
}

static struct peer *find(struct acceptor *acceptor, struct span handle)
{
    struct peer *peer = NULL;
    WITH_LOCK(&acceptor->lock);

    if (handle.size == HANDLE_SIZE)
        HASH_FIND(hh, acceptor->peers, handle.data, HANDLE_SIZE, peer);
    if (peer)
        peer->references++;
    return peer;
}

static bool is_new(struct peer *peer, uint32_t sequence)
{
    WITH_LOCK(&peer->acceptor->lock);

    if (!window_admit(&peer->window, sequence))
        return false;
    peer->used_ns = clock_now_ns();
    return true;
}

static enum verdict deny(struct exchange *exchange, enum denial denial)
{
    exchange->denial = denial;
    return VERDICT_DENY;
}

static enum verdict answer_init(struct exchange *exchange, const struct init_result *result)
{
    size_t capacity = 6 * 4 + result->handle.size + result->token.size;
    struct writer out = writer_of(malloc(capacity), capacity);

    if (!out.data)
        return deny(exchange, DENIAL_FAILED);
    init_result_encode(&out, result);
    exchange->results = (struct bytes){out.data, out.size};
    return VERDICT_ANSWER;
}

/* Kerberos needs one round, so there are no half-made contexts for a stranger to leave behind. */
static enum verdict establish(struct peer *peer, struct span request, struct exchange *exchange)
{
    gss_buffer_desc input = {request.size, (void *)request.data};
    SCOPED(token_clear) gss_buffer_desc token = {0};
    SCOPED(name_clear) gss_name_t name = GSS_C_NO_NAME;
    struct init_result result = {0};
    gss_OID mechanism = GSS_C_NO_OID;
    OM_uint32 flags = 0;
    OM_uint32 lifetime_s = 0;

    result.major = gss_accept_sec_context(&result.minor, &peer->context.gss, GSS_C_NO_CREDENTIAL,
                                          &input, GSS_C_NO_CHANNEL_BINDINGS, &name, &mechanism,
                                          &token, &flags, &lifetime_s, NULL);
    if (GSS_ERROR(result.major))
        return answer_init(exchange, &result);
    if (result.major || !gss_oid_equal(mechanism, gss_mech_krb5) ||
        (flags & (CONTEXT_FLAGS | GSS_C_ANON_FLAG)) != CONTEXT_FLAGS ||
        name_display(name, peer->principal) < 0)
        return deny(exchange, DENIAL_REJECTED_CREDENTIAL);
    peer->expiry = time(NULL) + lifetime_s;
    peer->record = peer->acceptor->host.admit(peer->principal, peer->context.gss);
    if (!peer->record)
        return deny(exchange, DENIAL_TOO_WEAK);
    peer->login_time = context_login_time(peer->context.gss);
    if (peer->login_time < first_login_of(peer)) {
        log_warning("refused a ticket of %s from before they were reissued or reinstated; they "
                    "need the new profile, or to run kinit",
                    peer->principal);
        return deny(exchange, DENIAL_TOO_WEAK);
    }
    if (random_fill(peer->handle, HANDLE_SIZE) < 0 ||
        context_sign_number(&peer->context, WINDOW_SIZE, &exchange->verifier) < 0 ||
        list(peer->acceptor, peer) < 0)
        return deny(exchange, DENIAL_FAILED);
    result.handle = span_of(peer->handle, HANDLE_SIZE);
    result.window = WINDOW_SIZE;
    result.token = span_of(token.value, token.length);
    return answer_init(exchange, &result);
}

static enum verdict judge_init(struct acceptor *acceptor, struct incoming *call,
                               struct exchange *exchange)
{
    struct span token;

    if (reader_padded(&call->body, CONTEXT_TOKEN_MAX, &token) < 0 || reader_end(&call->body) < 0)
        return deny(exchange, DENIAL_REJECTED_CREDENTIAL);
    exchange->peer = malloc(sizeof *exchange->peer);
    if (!exchange->peer)
        return deny(exchange, DENIAL_FAILED);
    *exchange->peer = (struct peer){
        .context.lock = PTHREAD_MUTEX_INITIALIZER,
        .acceptor = acceptor,
        .references = 1,
    };
    return establish(exchange->peer, token, exchange);
}

static enum verdict judge_signed(struct acceptor *acceptor, struct incoming *call,
                                 struct exchange *exchange)
{
    uint32_t sequence = call->credential.sequence;
    struct peer *peer = find(acceptor, call->credential.handle);

    exchange->peer = peer;
    /* The signature comes first: otherwise anyone could move the window, or end the context. */
    if (!peer || context_verify(&peer->context, call->signed_part, &call->verifier) < 0)
        return deny(exchange, DENIAL_CREDENTIAL_PROBLEM);
    if (sequence >= SEQUENCE_LIMIT || time(NULL) >= peer->expiry) {
        unlist(peer);
        return deny(exchange, DENIAL_CONTEXT_PROBLEM);
    }
    const int64_t first_login = first_login_of(peer);
    if (peer->login_time < first_login) {
        unlist_logins(acceptor, peer->principal, first_login);
        return deny(exchange, DENIAL_CONTEXT_PROBLEM);
    }
    if (!is_new(peer, sequence))
        return VERDICT_DROP;
    if (context_sign_number(&peer->context, sequence, &exchange->verifier) < 0)
        return deny(exchange, DENIAL_FAILED);
    if (call->credential.control == CONTROL_DESTROY) {
        unlist(peer);
        return VERDICT_ANSWER;
    }
    if (context_open(&peer->context, SERVICE_RT_PRIVACY, sequence, &call->body,
                     &exchange->arguments) < 0)
        return deny(exchange, DENIAL_CREDENTIAL_PROBLEM);
    exchange->principal = peer->principal;
    exchange->record = peer->record;
    return VERDICT_EXECUTE;
}

bool acceptor_handles(const struct authenticator *credential)
{
    struct gss_credential decoded;

    return credential->flavor == FLAVOR_GSS &&
           gss_credential_decode(credential->body, &decoded) == 0 &&
           decoded.service == SERVICE_RT_PRIVACY;
}

static int decode_incoming(struct span message, struct incoming *out)
{
    out->body = reader_of(message);
    TRY(call_header_decode(&out->body, &out->header));
    out->signed_part = span_of(message.data, message.size - out->body.rest.size);
    if (!acceptor_handles(&out->header.credential))
        return -EBADMSG;
    TRY(gss_credential_decode(out->header.credential.body, &out->credential));
    return authenticator_decode(&out->body, &out->verifier);
}

enum verdict acceptor_judge(struct acceptor *acceptor, struct span call, struct exchange *out)
{
    struct incoming incoming;

    if (decode_incoming(call, &incoming) < 0)
        return deny(out, DENIAL_BAD_CREDENTIAL);
    if (incoming.credential.control != CONTROL_DATA && incoming.header.procedure != 0)
        return deny(out, DENIAL_BAD_CREDENTIAL);
    switch (incoming.credential.control) {
    case CONTROL_INIT:
        return judge_init(acceptor, &incoming, out);
    case CONTROL_DATA:
    case CONTROL_DESTROY:
        return judge_signed(acceptor, &incoming, out);
    default:
        return deny(out, DENIAL_REJECTED_CREDENTIAL);
    }
}

int exchange_seal(struct exchange *exchange, struct span xdr, const struct rpc_payload *payloads,
                  size_t payload_count)
{
    struct draft draft = {
        .service = SERVICE_RT_PRIVACY,
        .sequence = exchange->arguments.sequence,
        .chunks = exchange->arguments.chunks_allowed,
        .xdr = xdr,
        .payloads = payloads,
        .payload_count = payload_count,
    };

    bytes_clear(&exchange->results);
    return context_seal(&exchange->peer->context, &draft, &exchange->results);
}

void exchange_clear(struct exchange *exchange)
{
    bytes_clear(&exchange->results);
    if (exchange->peer)
        peer_put(TAKE(exchange->peer));
}

int acceptor_keep_replay_cache_in_memory(void)
{
    const int fd = memfd_create("replay cache", MFD_CLOEXEC);
    char name[64];

    if (fd < 0)
        return -errno;
    (void)snprintf(name, sizeof name, "file2:/proc/self/fd/%d", fd);
    return setenv("KRB5RCACHENAME", name, false) ? -errno : 0;
}

int acceptor_new(const struct acceptor_host *host, struct acceptor **out)
{
    *out = malloc(sizeof **out);
    if (!*out)
        return -ENOMEM;
    **out = (struct acceptor){.host = *host, .lock = PTHREAD_MUTEX_INITIALIZER};
    return 0;
}

void acceptor_free(struct acceptor *acceptor)
{
    struct peer *peer = acceptor->peers;

    HASH_CLEAR(hh, acceptor->peers);
    while (peer) {
        struct peer *next = peer->hh.next;

        peer_put(peer);
        peer = next;
    }
    free(acceptor);
}

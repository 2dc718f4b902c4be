#include "ganesha-fsal/hook/service/service.h"

#include "common/log.h"
#include "ganesha-fsal/hook/counters.h"
#include "ganesha-fsal/hook/interpose.h"
#include "ganesha-fsal/hook/service/compound.h"
#include "ganesha-fsal/hook/service/sessions.h"
#include "ganesha-fsal/hook/service/streams.h"
#include "ganesha-fsal/hook/service/users.h"
#include "ganesha-fsal/hook/workarounds/reply_cache.h"
#include "rpcsec_gss/acceptor.h"

#include <rpc/gss_internal.h>
#include <rpc/xdr_ioq.h>
#include <uthash.h>

/* Lives from authentication until ntirpc releases the request. */
struct request {
    SVCAUTH auth;
    struct hook_request shared;
    struct svc_req *req;
    uint8_t *joined; /* the call, if it came in several fragments */
    struct exchange exchange;
    struct user user; /* as the table had them when the call began */
    struct write_data *writes;
    struct encoded results;

    const struct req_op_context *context; /* set while it is in the table */
    UT_hash_handle hh;
};

static struct acceptor *acceptor;
static struct svc_auth_ops operations;

/* Ganesha's internal contexts look just like a request's, so only a table can tell them apart. */
static pthread_mutex_t live_lock = PTHREAD_MUTEX_INITIALIZER;
static struct request *live;

/* Ganesha keeps references to this with its client ids, and ntirpc frees all of its parts. */
static void *admit(const char *principal, gss_ctx_id_t gss)
{
    struct svc_rpc_gss_data *data;
    struct user user;

    if (!users_find_principal(principal, &user)) {
        log_warning("refused %s, who is not a user here; run 'rtnfs server add-user'", principal);
        return NULL;
    }
    data = alloc_svc_rpc_gss_data();
    data->established = true;
    data->ctx = gss;
    data->sec.svc = RPCSEC_GSS_SVC_PRIVACY;
    data->cname = (gss_buffer_desc){strlen(principal), gsh_strdup(principal)};
    data->auth = gsh_calloc(1, sizeof *data->auth);
    data->auth->svc_ah_ops = &operations;
    data->auth->svc_ah_private = data;
    counters_add(COUNTER_CONTEXTS_OPENED, 1);
    return data;
}

static void dismiss(void *record)
{
    counters_add(COUNTER_CONTEXTS_CLOSED, 1);
    unref_svc_rpc_gss_data(record);
}

/* The acceptor asks on the thread that then dispatches the call, so one look serves both. */
static _Thread_local struct user last_seen;

static int64_t first_login(const char *principal)
{
    return users_recall(principal, &last_seen) ? last_seen.first_login : ACCEPTOR_NO_LOGIN;
}

static void start_acceptor(void)
{
    static const struct acceptor_host host = {admit, dismiss, first_login};

    if (acceptor_new(&host, &acceptor) < 0)
        log_error("rt-privacy is off for lack of memory; restart the server");
}

static struct request *request_of(const struct svc_req *req)
{
    return container_of(req->rq_auth, struct request, auth);
}

static bool begin(struct request *request)
{
    WITH_LOCK(&live_lock);

    request->context = &nfs_request_of(request->req)->op_context;
    HASH_ADD_PTR(live, context, request);
    if (!request->hh.tbl)
        request->context = NULL;
    return request->context;
}

static void finish(struct request *request)
{
    if (!request->context)
        return;
    pthread_mutex_lock(&live_lock);
    HASH_DEL(live, request);
    pthread_mutex_unlock(&live_lock);
    request->context = NULL;
    if (request->shared.release)
        request->shared.release(request->shared.state);
}

struct hook_request *service_request(const struct req_op_context *context)
{
    struct request *request;
    WITH_LOCK(&live_lock);

    HASH_FIND_PTR(live, &context, request);
    return request ? &request->shared : NULL;
}

/* Ganesha frees this just before the request finishes. */
static const compound_data_t *compound_of(const struct hook_request *shared)
{
    const struct request *request = container_of(shared, struct request, shared);

    return request->context ? nfs_request_of(request->req)->proc_data : NULL;
}

uint32_t service_opcode(const struct hook_request *shared, unsigned ahead)
{
    const compound_data_t *data = compound_of(shared);

    if (!data || (uint64_t)data->oppos + ahead >= data->argarray_len)
        return 0;
    return data->argarray[data->oppos + ahead].argop;
}

uint32_t service_position(const struct hook_request *shared)
{
    const compound_data_t *data = compound_of(shared);

    return data ? data->oppos : 0;
}

static bool decode_arguments(struct svc_req *req)
{
    struct request *request = request_of(req);

    if (!stream_decode(&request->exchange.arguments, req->rq_msg.rm_xdr.proc,
                       req->rq_xdrs->x_public, req->rq_msg.rm_xdr.where, &request->writes))
        return false;
    reply_cache_limit(req, true);
    return sessions_admit(req);
}

bool service_seal(struct svc_req *req)
{
    struct request *request = request_of(req);
    struct encoded *results = &request->results;
    const struct xdrpair *source = &req->rq_msg.RPCM_ack.ar_results;

    finish(request);
    return stream_encode(source->proc, source->where, compound_results(req), results) &&
           exchange_seal(&request->exchange, writer_span(&results->xdr), results->payloads,
                         results->count) == 0;
}

static bool send_results(struct svc_req *req, XDR *out)
{
    struct request *request = request_of(req);
    const struct exchange *exchange = &request->exchange;
    size_t chunk_count = exchange->arguments.chunks_allowed ? request->results.count : 0;
    bool whole = XDR_PUTBYTES(out, (const char *)exchange->results.data, exchange->results.size);

    /* Ganesha has padded these buffers. */
    for (size_t i = 0; whole && i < chunk_count; i++)
        whole = XDR_PUTBUFS(out, request->results.buffers[i], UIO_FLAG_NONE);
    /* Their reference counts are not atomic, so let go before another thread sends them. */
    encoded_clear(&request->results);
    return whole;
}

static bool release(struct svc_req *req)
{
    struct request *request = request_of(req);

    finish(request);
    encoded_clear(&request->results);
    exchange_clear(&request->exchange);
    write_data_free(request->writes);
    gsh_free(request->joined);
    gsh_free(request);
    req->rq_auth = NULL;
    return true;
}

static struct svc_auth_ops operations = {
    .svc_ah_wrap = send_results,
    .svc_ah_unwrap = decode_arguments,
    .svc_ah_checksum = decode_arguments,
    .svc_ah_release = release,
};

bool service_owns(const struct svc_req *req)
{
    return req->rq_auth && req->rq_auth->svc_ah_ops == &operations;
}

const struct user *service_user(const struct svc_req *req)
{
    return &request_of(req)->user;
}

bool service_made(const struct svc_rpc_gss_data *context)
{
    return context && context->auth && context->auth->svc_ah_ops == &operations;
}

bool service_is_wanted(const struct svc_req *req)
{
    const struct opaque_auth *given = &req->rq_msg.cb_cred;
    struct authenticator credential = {given->oa_flavor, span_of(given->oa_body, given->oa_length)};

    return req->rq_xprt->xp_type == XPRT_TCP && is_nfs4(req) && acceptor_handles(&credential);
}

/* ntirpc keeps each fragment in a buffer of its own. */
static struct span whole_call(struct request *request)
{
    struct poolq_head *fragments = &XIOQ(request->req->rq_xdrs)->ioq_uv.uvqh;
    struct poolq_entry *first = TAILQ_FIRST(&fragments->qh);
    struct writer joined;
    size_t size = 0;

    if (!TAILQ_NEXT(first, q))
        return span_of(IOQ_(first)->v.vio_head, ioquv_length(IOQ_(first)));
    for (struct poolq_entry *at = first; at; at = TAILQ_NEXT(at, q))
        size += ioquv_length(IOQ_(at));
    request->joined = gsh_malloc(size);
    joined = writer_of(request->joined, size);
    for (struct poolq_entry *at = first; at; at = TAILQ_NEXT(at, q))
        writer_copy(&joined, IOQ_(at)->v.vio_head, ioquv_length(IOQ_(at)));
    return writer_span(&joined);
}

static void set_verifier(struct svc_req *req, const struct mic *mic)
{
    struct opaque_auth *verifier = &req->rq_msg.RPCM_ack.ar_verf;

    verifier->oa_flavor = mic->size ? RPCSEC_GSS : AUTH_NONE;
    verifier->oa_length = mic->size;
    memcpy(verifier->oa_body, mic->data, mic->size);
}

static enum auth_stat dispatch(struct request *request)
{
    /* Ganesha refuses a service that it does not know, so it is shown the nearest one. */
    struct rpc_gss_cred shown = {
        .gc_v = RPCSEC_GSS_VERSION,
        .gc_proc = RPCSEC_GSS_DATA,
        .gc_seq = request->exchange.arguments.sequence,
        .gc_svc = RPCSEC_GSS_SVC_PRIVACY,
    };

    memcpy(request->req->rq_msg.rq_cred_body, &shown, sizeof shown);
    request->auth.svc_ah_private = request->exchange.record;
    request->user = last_seen;
    request->shared.principal = request->exchange.principal;
    return begin(request) ? AUTH_OK : AUTH_FAILED;
}

enum auth_stat service_authenticate(struct svc_req *req, bool *no_dispatch)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    struct request *request;
    enum verdict verdict;

    pthread_once(&once, start_acceptor);
    if (!acceptor)
        return AUTH_FAILED;
    request = gsh_calloc(1, sizeof *request);
    request->auth.svc_ah_ops = &operations;
    request->req = req;
    req->rq_auth = &request->auth;
    verdict = acceptor_judge(acceptor, whole_call(request), &request->exchange);
    set_verifier(req, &request->exchange.verifier);
    if (verdict == VERDICT_EXECUTE)
        return dispatch(request);
    if (verdict == VERDICT_DENY)
        return (enum auth_stat)request->exchange.denial;
    if (verdict == VERDICT_ANSWER) {
        if (!request->exchange.verifier.size) /* the GSS library has refused a ticket */
            counters_add(COUNTER_AUTHENTICATIONS_FAILED, 1);
        req->rq_msg.RPCM_ack.ar_results.proc = NEXT(xdr_void);
        if (NEXT(svc_sendreply)(req) >= XPRT_DIED)
            SVC_DESTROY(req->rq_xprt);
    }
    /* With any other verifier, Ganesha would add a denial of its own. */
    req->rq_msg.RPCM_ack.ar_verf.oa_flavor = RPCSEC_GSS;
    /* If it took this for a data call, it might close the connection. */
    memcpy(req->rq_msg.rq_cred_body, &(struct rpc_gss_cred){.gc_proc = RPCSEC_GSS_INIT},
           sizeof(struct rpc_gss_cred));
    *no_dispatch = true;
    return AUTH_OK;
}

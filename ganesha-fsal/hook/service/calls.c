/* Where every call enters the hook and every reply leaves it. */
#include "ganesha-fsal/compat.h"

#include "ganesha-fsal/hook/counters.h"
#include "ganesha-fsal/hook/interpose.h"
#include "ganesha-fsal/hook/self_test.h"
#include "ganesha-fsal/hook/service/access.h"
#include "ganesha-fsal/hook/service/compound.h"
#include "ganesha-fsal/hook/service/service.h"
#include "ganesha-fsal/hook/service/sessions.h"
#include "ganesha-fsal/hook/workarounds/reply_cache.h"
#include "rpcsec_gss/message.h"

#include <rpc/gss_internal.h>

/* Ganesha decodes a call straight after authenticating it, on the same thread. */
static _Thread_local SVCAUTH *stock_auth;

static bool decode_stock(struct svc_req *req)
{
    self_test_note(STAND_IN_AUTHENTICATE); /* only here has it had its effect */
    req->rq_auth = stock_auth;
    if (!SVCAUTH_CHECKSUM(req))
        return false;
    reply_cache_limit(req, false);
    return sessions_admit(req);
}

/* Stands in for another flavour's authenticator until then, to see the decoded arguments. */
static void watch_decoding(struct svc_req *req)
{
    static struct svc_auth_ops operations = {.svc_ah_checksum = decode_stock};
    static SVCAUTH watcher = {.svc_ah_ops = &operations};

    stock_auth = req->rq_auth;
    req->rq_auth = &watcher;
}

/* ntirpc reads a context's handle without looking at its length, and crashes on an empty one. */
static bool is_safe_for_ntirpc(const struct opaque_auth *given)
{
    struct gss_credential credential;

    if (given->oa_flavor != RPCSEC_GSS)
        return true;
    return gss_credential_decode(span_of(given->oa_body, given->oa_length), &credential) == 0 &&
           (credential.control == CONTROL_INIT ||
            credential.handle.size == sizeof(gss_union_ctx_id_desc));
}

EXPORTED enum auth_stat svc_auth_authenticate(struct svc_req *req, bool *no_dispatch)
{
    enum auth_stat status;

    if (service_is_wanted(req)) {
        if (self_test_await())
            return service_authenticate(req, no_dispatch);
        /* A client tries again after a lost connection, but would believe a refusal. */
        shutdown(req->rq_xprt->xp_fd, SHUT_RDWR);
        return AUTH_FAILED;
    }
    if (!is_safe_for_ntirpc(&req->rq_msg.cb_cred))
        return AUTH_BADCRED;
    status = NEXT(svc_auth_authenticate)(req, no_dispatch);
    if (status == AUTH_OK && !*no_dispatch)
        watch_decoding(req);
    return status;
}

EXPORTED enum xprt_stat svc_sendreply(struct svc_req *req)
{
    COMPOUND4res *results = compound_results(req);

    self_test_note(STAND_IN_SENDREPLY);
    counters_note_reply(req);
    if (results) {
        access_advertise(results);
        sessions_note_reply(results);
    }
    if (service_owns(req) && !service_seal(req))
        return NEXT(svcerr_systemerr)(req);
    return NEXT(svc_sendreply)(req);
}

/* Ganesha answers with this whatever fails to authenticate, of any flavour. */
EXPORTED enum xprt_stat svcerr_auth(struct svc_req *req, enum auth_stat why)
{
    counters_add(COUNTER_AUTHENTICATIONS_FAILED, 1);
    return NEXT(svcerr_auth)(req, why);
}

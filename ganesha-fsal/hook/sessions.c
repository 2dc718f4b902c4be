#include "ganesha-fsal/hook/sessions.h"

#include "ganesha-fsal/hook/access.h"
#include "ganesha-fsal/hook/compound.h"
#include "ganesha-fsal/hook/connections.h"
#include "ganesha-fsal/hook/service.h"

#include <rpc/gss_internal.h>

static struct span principal_of(const struct svc_rpc_gss_data *context)
{
    return span_of(context->cname.value, context->cname.length);
}

/*
 * Only a client id that was made under rt-privacy is bound. The kernel's client shares its own
 * among all of a machine's users.
 */
static bool belongs_to_another(clientid4 id, const struct svc_req *req)
{
    struct gsh_buffdesc key = {&id, sizeof id};
    struct gsh_buffdesc value;
    struct hash_latch latch;
    hash_error_t found = hashtable_getlatch(ht_confirmed_client_id, &key, &value, false, &latch);
    bool is_foreign = false;

    if (found == HASHTABLE_SUCCESS) {
        const nfs_client_cred_t *maker = &((const nfs_client_id_t *)value.addr)->cid_credential;
        const struct svc_rpc_gss_data *context = maker->auth_union.auth_gss.gd;

        is_foreign =
            maker->flavor == RPCSEC_GSS && service_made(context) &&
            !(service_owns(req) &&
              span_equal(principal_of(context), principal_of(SVCAUTH_PRIVATE(req->rq_auth))));
    }
    if (found == HASHTABLE_SUCCESS || found == HASHTABLE_ERROR_NO_SUCH_KEY)
        hashtable_releaselatched(ht_confirmed_client_id, &latch);
    return is_foreign;
}

/* Where the operation names a client id. Ganesha's session ids begin with theirs. */
static void *client_id_in(nfs_argop4 *op)
{
    switch (op->argop) {
    case NFS4_OP_SEQUENCE:
        return op->nfs_argop4_u.opsequence.sa_sessionid;
    case NFS4_OP_BIND_CONN_TO_SESSION:
        return op->nfs_argop4_u.opbind_conn_to_session.bctsa_sessid;
    case NFS4_OP_DESTROY_SESSION:
        return op->nfs_argop4_u.opdestroy_session.dsa_sessionid;
    case NFS4_OP_CREATE_SESSION:
        return &op->nfs_argop4_u.opcreate_session.csa_clientid;
    case NFS4_OP_DESTROY_CLIENTID:
        return &op->nfs_argop4_u.opdestroy_clientid.dca_clientid;
    default:
        return NULL;
    }
}

/* Ganesha's ids can be guessed, and it lets anyone use them. Another's is made one that is not. */
static void hide_foreign_id(nfs_argop4 *op, const struct svc_req *req)
{
    void *place = client_id_in(op);
    clientid4 id;

    if (!place)
        return;
    memcpy(&id, place, sizeof id);
    if (belongs_to_another(id, req))
        memset(place, 0, sizeof id);
}

/* Enough to learn which flavour an export wants. None of these leaves anything behind. */
static bool is_for_discovery(nfs_opnum4 opcode)
{
    return opcode == NFS4_OP_PUTROOTFH || opcode == NFS4_OP_LOOKUP || opcode == NFS4_OP_GETFH ||
           opcode == NFS4_OP_SECINFO;
}

bool sessions_admit(struct svc_req *req)
{
    const COMPOUND4args *arguments = &nfs_request_of(req)->arg_nfs.arg_compound4;
    bool has_ticket = req->rq_msg.cb_cred.oa_flavor == RPCSEC_GSS;
    bool is_welcome = has_ticket || access_has_ordinary_export();

    if (is_welcome)
        connection_trust(req->rq_xprt->xp_fd, has_ticket
                                                  ? principal_of(SVCAUTH_PRIVATE(req->rq_auth))
                                                  : span_of_text(""));
    for (u_int i = 0; is_compound(req) && i < arguments->argarray.argarray_len; i++) {
        nfs_argop4 *op = &arguments->argarray.argarray_val[i];

        if (!is_welcome && !is_for_discovery(op->argop))
            return false;
        hide_foreign_id(op, req);
    }
    return true;
}

/* Only the reaper ends a grace period, and by itself it looks every ten seconds. */
void sessions_note_reply(const COMPOUND4res *results)
{
    bool may_end_grace = results->status == NFS4ERR_GRACE;

    for (u_int i = 0; i < results->resarray.resarray_len; i++)
        may_end_grace |= results->resarray.resarray_val[i].resop == NFS4_OP_RECLAIM_COMPLETE;
    if (may_end_grace)
        reaper_wake();
}

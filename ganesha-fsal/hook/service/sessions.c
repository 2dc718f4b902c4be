#include "ganesha-fsal/hook/service/sessions.h"

#include "ganesha-fsal/hook/fd_table.h"
#include "ganesha-fsal/hook/service/access.h"
#include "ganesha-fsal/hook/service/compound.h"
#include "ganesha-fsal/hook/service/service.h"
#include "ganesha-fsal/hook/service/users.h"
#include "ganesha-fsal/hook/transport/connections.h"

#include <rpc/gss_internal.h>

static struct span principal_of(const struct svc_rpc_gss_data *context)
{
    return span_of(context->cname.value, context->cname.length);
}

/* The client id that a connection used last, or zero. */
static _Atomic clientid4 *client_id_of(int fd)
{
    static struct fd_table client_ids;

    return fd_table_get(&client_ids, fd, sizeof(_Atomic clientid4));
}

/* A confirmed client's record, which cannot go while this is held. */
struct held_client {
    nfs_client_id_t *record; /* NULL if there is none */
    struct hash_latch latch;
    bool latched;
};

static void hold_client(clientid4 id, struct held_client *out)
{
    struct gsh_buffdesc key = {&id, sizeof id};
    struct gsh_buffdesc value;
    hash_error_t found =
        hashtable_getlatch(ht_confirmed_client_id, &key, &value, false, &out->latch);

    out->record = found == HASHTABLE_SUCCESS ? value.addr : NULL;
    out->latched = out->record || found == HASHTABLE_ERROR_NO_SUCH_KEY;
}

static void release_client(struct held_client *held)
{
    if (held->latched)
        hashtable_releaselatched(ht_confirmed_client_id, &held->latch);
}

/*
 * Only a client id that was made under rt-privacy is bound. The kernel's client shares its own
 * among all of a machine's users.
 */
static bool belongs_to_another(clientid4 id, const struct svc_req *req)
{
    SCOPED(release_client) struct held_client held;
    const struct svc_rpc_gss_data *maker;

    hold_client(id, &held);
    if (!held.record || held.record->cid_credential.flavor != RPCSEC_GSS)
        return false;
    maker = held.record->cid_credential.auth_union.auth_gss.gd;
    if (!service_made(maker))
        return false;
    return !service_owns(req) ||
           !span_equal(principal_of(maker), principal_of(SVCAUTH_PRIVATE(req->rq_auth)));
}

static bool is_of_removed_user(const nfs_client_id_t *record)
{
    const struct svc_rpc_gss_data *maker = record->cid_credential.auth_union.auth_gss.gd;

    return record->cid_credential.flavor == RPCSEC_GSS && service_made(maker) &&
           !users_recall_context(maker, &(struct user){0});
}

void sessions_note_arrival(int fd)
{
    SCOPED(release_client) struct held_client held = {0};
    const clientid4 id = *client_id_of(fd);

    if (id)
        hold_client(id, &held);
    /* Waiting could go against Ganesha's lock order, and more bytes will come. */
    if (!held.record || pthread_mutex_trylock(&held.record->cid_mutex))
        return;
    if (held.record->cid_last_renew != time(NULL) && !is_of_removed_user(held.record))
        held.record->cid_last_renew = time(NULL);
    pthread_mutex_unlock(&held.record->cid_mutex);
}

void sessions_note_connection(int fd)
{
    *client_id_of(fd) = 0;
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
static void vet_client_id(nfs_argop4 *op, const struct svc_req *req)
{
    void *place = client_id_in(op);
    clientid4 id;

    if (!place)
        return;
    memcpy(&id, place, sizeof id);
    if (belongs_to_another(id, req))
        memset(place, 0, sizeof id);
    else if (connection_exists(req->rq_xprt->xp_fd))
        *client_id_of(req->rq_xprt->xp_fd) = id;
}

/* Enough to learn which flavour an export wants. It leaves nothing behind, even in the log. */
static bool is_discovery(const COMPOUND4args *arguments)
{
    for (u_int i = 0; i < arguments->argarray.argarray_len; i++) {
        nfs_opnum4 opcode = arguments->argarray.argarray_val[i].argop;

        if (opcode != NFS4_OP_PUTROOTFH && opcode != NFS4_OP_LOOKUP && opcode != NFS4_OP_GETFH &&
            opcode != NFS4_OP_SECINFO)
            return false;
    }
    return arguments->minorversion == 0 && arguments->argarray.argarray_len;
}

bool sessions_admit(struct svc_req *req)
{
    const COMPOUND4args *arguments = &nfs_request_of(req)->arg_nfs.arg_compound4;
    bool has_ticket = req->rq_msg.cb_cred.oa_flavor == RPCSEC_GSS;

    /* In a site's realm, many have a ticket who are not users. */
    if (!access_has_ordinary_export() && !service_owns(req) &&
        !(has_ticket && users_recall_context(SVCAUTH_PRIVATE(req->rq_auth), &(struct user){0})))
        return !is_compound(req) || is_discovery(arguments);
    connection_trust(req->rq_xprt->xp_fd,
                     has_ticket ? principal_of(SVCAUTH_PRIVATE(req->rq_auth)) : span_of_text(""));
    for (u_int i = 0; is_compound(req) && i < arguments->argarray.argarray_len; i++)
        vet_client_id(&arguments->argarray.argarray_val[i], req);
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

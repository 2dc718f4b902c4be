#include "ganesha-fsal/hook/service/access.h"

#include "ganesha-fsal/hook/interpose.h"
#include "ganesha-fsal/hook/self_test.h"
#include "ganesha-fsal/hook/service/service.h"
#include "ganesha-fsal/hook/service/users.h"
#include "rpcsec_gss/message.h"

#include <gssapi/gssapi_krb5.h>
#include <nfs_creds.h>
#include <rpc/gss_internal.h>

static _Atomic bool restricted[UINT16_MAX + 1];

void access_restrict_export(uint16_t export_id)
{
    restricted[export_id] = true;
    self_test_start();
}

bool access_is_restricted(uint16_t export_id)
{
    return restricted[export_id];
}

static bool has_ordinary_export;

/* Export 0 is the pseudo root. */
static void find_ordinary_export(void)
{
    for (unsigned id = 1; id <= UINT16_MAX && !has_ordinary_export; id++) {
        struct gsh_export *export = restricted[id] ? NULL : get_gsh_export(id);

        has_ordinary_export = export;
        if (export)
            put_gsh_export(export);
    }
}

bool access_has_ordinary_export(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    pthread_once(&once, find_ordinary_export);
    return has_ordinary_export;
}

/*
 * Loading the ids first bypasses Ganesha's own mapping, which makes root of any host/ principal,
 * and its cache, which would keep a removed user.
 */
static bool map_caller(struct svc_req *req)
{
    struct user user;

    if (req->rq_msg.cb_cred.oa_flavor != RPCSEC_GSS || op_ctx->cred_flags & CREDS_LOADED ||
        !(service_owns(req) || users_cover_all()))
        return true;
    if (service_owns(req))
        user = *service_user(req);
    else if (!users_find_context(SVCAUTH_PRIVATE(req->rq_auth), &user))
        return false;
    op_ctx->original_creds.caller_uid = user.uid;
    op_ctx->original_creds.caller_gid = user.gid;
    op_ctx->cred_flags |= CREDS_LOADED;
    return true;
}

/* The table's ids mean nothing on exports that go by the site's own mapping. */
static bool is_out_of_bounds(const struct svc_req *req)
{
    const struct gsh_export *export = op_ctx->ctx_export;

    return !users_cover_all() && service_owns(req) && export && export->export_id != 0 &&
           !restricted[export->export_id];
}

/* Ganesha calls this whenever a COMPOUND enters an export, or asks SECINFO about one. */
EXPORTED nfsstat4 nfs4_export_check_access(struct svc_req *req)
{
    nfsstat4 status = !is_out_of_bounds(req) && map_caller(req)
                          ? NEXT(nfs4_export_check_access)(req)
                          : NFS4ERR_ACCESS;

    self_test_note(STAND_IN_CHECK_ACCESS);
    if (status == NFS4ERR_ACCESS || !op_ctx->ctx_export ||
        !restricted[op_ctx->ctx_export->export_id])
        return status;
    /* From here on only SECINFO reads these. It lists nothing, which access_advertise fills. */
    op_ctx->export_perms.options &= ~EXPORT_OPTION_AUTH_TYPES;
    if (!service_owns(req))
        return NFS4ERR_WRONGSEC;
    /* A system account's groups could hold the gid of another user's files. */
    op_ctx->creds.caller_glen = 0;
    /* An export that squashes ids would give one to all of its users. */
    return op_ctx->cred_flags & CREDS_ANON ? NFS4ERR_ACCESS : status;
}

/* `rtnfs server` waits for this, as the sign that the self-test has passed. */
static void advertise(SECINFO4res *result)
{
    SECINFO4resok *list = &result->SECINFO4res_u.resok4;

    if (result->status != NFS4_OK || list->SECINFO4resok_len || !self_test_await())
        return;
    list->SECINFO4resok_val = gsh_realloc(list->SECINFO4resok_val, sizeof(secinfo4));
    list->SECINFO4resok_len = 1;
    *list->SECINFO4resok_val = (secinfo4){
        .flavor = RPCSEC_GSS,
        .secinfo4_u.flavor_info.oid = {gss_mech_krb5->length, gss_mech_krb5->elements},
        .secinfo4_u.flavor_info.qop = GSS_C_QOP_DEFAULT,
        .secinfo4_u.flavor_info.service = (rpc_gss_svc_t)SERVICE_RT_PRIVACY,
    };
}

void access_advertise(COMPOUND4res *results)
{
    for (u_int i = 0; i < results->resarray.resarray_len; i++) {
        nfs_resop4 *result = &results->resarray.resarray_val[i];

        if (result->resop == NFS4_OP_SECINFO)
            advertise(&result->nfs_resop4_u.opsecinfo);
        else if (result->resop == NFS4_OP_SECINFO_NO_NAME)
            advertise(&result->nfs_resop4_u.opsecinfo_no_name);
    }
}

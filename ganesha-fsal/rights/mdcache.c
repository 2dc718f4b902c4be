#include "ganesha-fsal/rights/mdcache.h"

#include "format/stage.h"
#include "ganesha-fsal/rights/role.h"

#define MODE_RIGHTS (FSAL_R_OK | FSAL_W_OK | FSAL_X_OK)

struct inquiry {
    nfs_opnum4 operation;
    fsal_accessflags_t wanted;
    bool is_settled_by_mode; /* unless the file has rules */
    bool is_answered;
    fsal_accessflags_t granted;
};

static struct {
    pthread_once_t once;
    const struct fsal_module *own_module;
    struct fsal_obj_ops *methods; /* MDCACHE's, which all exports share */
    __typeof__(fsal_test_access) *test_access;
} wrapped = {.once = PTHREAD_ONCE_INIT};

static bool asks_about_whole_file(nfs_opnum4 operation)
{
    return operation == NFS4_OP_OPEN || operation == NFS4_OP_ACCESS;
}

static fsal_accessflags_t granted_by_role(struct handle *object, const struct facts *facts,
                                          fsal_accessflags_t wanted)
{
    static const fsal_accessflags_t each[] = {FSAL_R_OK, FSAL_W_OK, FSAL_X_OK};
    fsal_accessflags_t granted = 0;

    for (size_t i = 0; i < COUNT_OF(each); i++)
        if ((wanted & each[i]) && role_access(object, facts, each[i]) == 0)
            granted |= each[i];
    return granted;
}

void mdcache_answer(struct handle *object, struct request *request)
{
    struct inquiry *inquiry = request->inquiry;
    fsal_accessflags_t by_rules;
    struct facts facts;
    const bool has_rules =
        guard_rights(object, request, inquiry->operation, inquiry->wanted, &by_rules);

    if (!has_rules && inquiry->is_settled_by_mode)
        return;
    inquiry->is_answered = true;
    if (below_facts(object, &facts) < 0)
        return;
    if (!has_rules) {
        inquiry->granted = granted_by_role(object, &facts, inquiry->wanted);
        return;
    }
    /* Rules say nothing of executing. */
    if (role_access_by_mode(object, &facts, FSAL_X_OK) < 0)
        by_rules &= ~FSAL_X_OK;
    inquiry->granted = inquiry->wanted & role_limit(object, &facts, by_rules);
}

static void inquire(struct fsal_obj_handle *cached, struct request *request,
                    struct inquiry *inquiry)
{
    xattrkey4 key = {strlen(KEY_GUARD), (char *)KEY_GUARD};
    xattrvalue4 value = {0};

    request->inquiry = inquiry;
    cached->obj_ops->getxattrs(cached, &key, &value);
    request->inquiry = NULL;
    gsh_free(value.utf8string_val);
}

/* NULL unless a client is using a volume of this FSAL's. */
static struct request *find_request(void)
{
    struct fsal_export *own =
        op_ctx && op_ctx->fsal_export ? op_ctx->fsal_export->sub_export : NULL;
    struct request *request = NULL;

    if (own && own->fsal == wrapped.own_module)
        (void)!BELOW_AS_CALLER(request_current(&request));
    return request && request->volume ? request : NULL;
}

static fsal_status_t test_access(struct fsal_obj_handle *cached, fsal_accessflags_t wanted,
                                 fsal_accessflags_t *allowed, fsal_accessflags_t *denied,
                                 bool owner_skip)
{
    fsal_status_t status = wrapped.test_access(cached, wanted, allowed, denied, owner_skip);
    const bool refused = status.major == ERR_FSAL_ACCESS;

    if (!(wanted & MODE_RIGHTS) || (FSAL_IS_ERROR(status) && !refused))
        return status;
    struct request *request = find_request();
    if (!request)
        return status;
    struct inquiry inquiry = {
        .operation = request_operation(request)->argop,
        .wanted = wanted & MODE_RIGHTS,
        .is_settled_by_mode =
            !refused && (!(wanted & FSAL_W_OK) || request->membership.role >= ROLE_MEMBER),
    };
    if (!inquiry.is_settled_by_mode ||
        (cached->type == REGULAR_FILE && asks_about_whole_file(inquiry.operation)))
        inquire(cached, request, &inquiry);
    if (!inquiry.is_answered)
        return status;
    request->mode_overruled |= refused;
    if (allowed)
        *allowed = inquiry.granted;
    if (denied)
        *denied = inquiry.wanted & ~inquiry.granted;
    return status_of(inquiry.granted == inquiry.wanted ? 0 : -EACCES);
}

static void wrap(void)
{
    wrapped.own_module = op_ctx->fsal_export->fsal;
    wrapped.methods = op_ctx->ctx_export->exp_root_obj->obj_ops;
    wrapped.test_access = wrapped.methods->test_access;
    __atomic_store_n(&wrapped.methods->test_access, test_access, __ATOMIC_RELEASE);
}

void mdcache_wrap_access(void)
{
    pthread_once(&wrapped.once, wrap);
}

MODULE_FINI static void unwrap(void)
{
    if (wrapped.methods)
        wrapped.methods->test_access = wrapped.test_access;
}

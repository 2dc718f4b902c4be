#include "ganesha-fsal/request.h"

#include "common/clock.h"
#include "ganesha-fsal/batch/batch.h"
#include "ganesha-fsal/journal/journal.h"
#include "ganesha-fsal/rights/mdcache.h"
#include "ganesha-fsal/usage/locks.h"

#include <dlfcn.h>

static const struct hook *hook;

bool request_find_hook(void)
{
    hook = dlsym(RTLD_DEFAULT, HOOK_SYMBOL);
    return hook && hook->version == HOOK_VERSION;
}

void request_restrict_export(uint16_t export_id)
{
    hook->restrict_export(export_id);
}

bool request_name_uid(uid_t uid, char principal[256])
{
    return hook->name_uid(uid, principal);
}

void request_note_refusal(enum hook_refusal refusal)
{
    struct hook_request *hooked = hook->request(op_ctx);

    if (hooked)
        hooked->refusal = refusal;
}

void request_note_read_only(void)
{
    hook->note_read_only();
}

void request_note_no_descriptor(void)
{
    hook->note_no_descriptor();
}

int request_admit(void)
{
    if (!op_ctx->caller_addr)
        return 0;
    if (!hook->request(op_ctx))
        return -EACCES;
    /* No client gets at a file without coming here first. */
    mdcache_wrap_access();
    return 0;
}

static void request_free(void *state)
{
    struct request *request = state;
    struct req_op_context context;

    lock_set_release(&request->snapshot);
    /* Releasing handles needs an export in op_ctx. The context takes over the reference. */
    init_op_context_simple(&context, request->export, request->own_export);
    if (request->transaction)
        transaction_free(request->transaction);
    if (request->batch)
        batch_free(request->batch);
    numbers_release(&request->claim);
    /* One sync serves them all, since the changes of inodes become durable in order. */
    if (request->unsynced && below_sync_on_ceph(request->unsynced, NULL) == 0)
        (void)!journal_sync_xattrs(journal_current());
    handle_release(request->unsynced);
    guard_sweep();
    release_op_context();
    gsh_free(request);
}

static struct request *request_new(struct hook_request *hooked)
{
    struct request *request = gsh_calloc(1, sizeof *request);

    request->principal = hooked->principal;
    request->hooked = hooked;
    request->began_ns = clock_now_ns();
    request->export = op_ctx->ctx_export;
    request->own_export = op_ctx->fsal_export;
    get_gsh_export_ref(request->export);
    return request;
}

int request_current(struct request **out)
{
    struct hook_request *hooked = hook->request(op_ctx);

    if (!hooked)
        return -EACCES;
    if (!hooked->state) {
        hooked->state = request_new(hooked);
        hooked->release = request_free;
    }
    *out = hooked->state;
    return 0;
}

/* Someone who has been removed must still be able to let go of their opens and locks. */
bool request_only_lets_go(void)
{
    struct request *request;
    uint32_t opcode;

    if (request_current(&request) < 0 || hook->opcode(request->hooked, 0) != NFS4_OP_PUTFH ||
        !hook->opcode(request->hooked, 1))
        return false;
    for (unsigned ahead = 1; (opcode = hook->opcode(request->hooked, ahead)); ahead++)
        if (opcode != NFS4_OP_CLOSE && opcode != NFS4_OP_LOCKU && opcode != NFS4_OP_FREE_STATEID)
            return false;
    return true;
}

static bool is_plain(const struct membership *membership)
{
    return !*membership->acts_as.principal && !membership->has_adopted;
}

int request_enter(struct members *volume)
{
    struct membership membership = {.role = ROLE_READER};
    struct request *request;

    TRY(request_current(&request));
    int result = members_check(volume, request->hooked->principal, &membership);

    if (result == 0 && request->volume && request->volume != volume) {
        /* Or else RESTOREFH would carry another's name, or a better role, into the first. */
        if (!is_plain(&membership) || !is_plain(&request->membership) ||
            membership.role != request->membership.role)
            result = -EACCES;
        request->has_crossed = true;
    }
    if (result == -EACCES && !request_only_lets_go()) {
        request->hooked->refusal = HOOK_REFUSAL_MEMBERSHIP;
        return result;
    }
    if (result != -EACCES && !(result == -ESTALE && request_only_lets_go()))
        TRY(result);
    request->volume = volume;
    if (*request->membership.acts_as.principal) /* request->principal points there */
        membership.acts_as = request->membership.acts_as;
    request->membership = membership;
    if (*membership.acts_as.principal) {
        request->principal = request->membership.acts_as.principal;
        op_ctx->creds.caller_uid = membership.acts_as.uid;
        op_ctx->creds.caller_gid = membership.acts_as.gid;
    }
    return locks_check_splits(request);
}

int request_confirm_role(void)
{
    struct request *request;

    TRY(request_current(&request));
    if (request->has_crossed)
        return -EXDEV;
    return request->volume && members_have_changed(request->volume, &request->membership) ? -EAGAIN
                                                                                          : 0;
}

void request_sync_before_reply(struct handle *object)
{
    struct request *request;

    if (request_current(&request) < 0)
        return;
    handle_release(request->unsynced);
    request->unsynced = handle_hold(object);
}

int request_may_write(void)
{
    struct request *request;

    TRY(request_may_write_export());
    return request_current(&request) == 0 && request->membership.is_read_only ? -EROFS : 0;
}

const char *request_member(const struct request *request)
{
    return request->membership.is_renamed ? request->principal : request->hooked->principal;
}

int request_may_write_export(void)
{
    return op_ctx->export_perms.options & EXPORT_OPTION_WRITE_ACCESS ? 0 : -EROFS;
}

const nfs_argop4 *request_operation(const struct request *request)
{
    return &compat_compound()->argarray.argarray_val[hook->position(request->hooked)];
}

bool request_read_follows(const struct request *request)
{
    const nfs_argop4 *current = request_operation(request);

    /* Ganesha answers an empty READ by itself. */
    for (unsigned ahead = 1; hook->opcode(request->hooked, ahead) == NFS4_OP_READ; ahead++)
        if (current[ahead].nfs_argop4_u.opread.count)
            return true;
    return false;
}

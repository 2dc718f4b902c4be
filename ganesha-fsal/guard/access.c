/*
 * Opening and reading.
 *
 * MDCACHE decides access from the mode that it has cached, and never asks the FSAL below. A wider
 * mode for files with rules would be cached too, and be out of date after the next change. So its
 * test_access method is wrapped, and reaches this FSAL's handle through getxattrs, which MDCACHE
 * does pass down.
 */
#include "format/stage.h"
#include "ganesha-fsal/guard/caller_rights.h"
#include "ganesha-fsal/request.h"

#define MODE_RIGHTS (FSAL_R_OK | FSAL_W_OK | FSAL_X_OK)

struct inquiry {
    nfs_opnum4 operation;
    fsal_accessflags_t wanted;
    bool has_rules;
    fsal_accessflags_t held;
};

static struct {
    pthread_once_t once;
    const struct fsal_module *own_module;
    struct fsal_obj_ops *methods; /* MDCACHE's, which all exports share */
    __typeof__(fsal_test_access) *test_access;
} wrapped = {.once = PTHREAD_ONCE_INIT};

static fsal_accessflags_t flags_of(unsigned rights)
{
    return (rights & RIGHT_READ ? FSAL_R_OK | FSAL_X_OK : 0) |
           (rights & RIGHT_WRITE ? FSAL_W_OK : 0);
}

static bool asks_about_whole_file(nfs_opnum4 operation)
{
    return operation == NFS4_OP_OPEN || operation == NFS4_OP_ACCESS;
}

static void answer(struct handle *file, const struct guard_subject *subject, const char *principal,
                   struct inquiry *inquiry)
{
    SCOPED(caller_rights_clear) struct caller_rights caller = {0};
    int result = caller_rights_find(file, subject, principal, &caller);

    inquiry->has_rules = result < 0 || caller.rights;
    if (result < 0 || !caller.rights)
        return;
    /* Any other operation meets the guard again, with its blocks. */
    inquiry->held = asks_about_whole_file(inquiry->operation)
                        ? flags_of(caller_rights_anywhere(&caller))
                        : MODE_RIGHTS;
    if (inquiry->operation == NFS4_OP_OPEN &&
        (inquiry->wanted & ~inquiry->held & (FSAL_R_OK | FSAL_W_OK)))
        (void)!caller_rights_deny(&caller, "open", NO_BLOCK);
}

/* Only a hint, so there is none while the service is down. */
static void list_writable(struct handle *file, const struct guard_subject *subject,
                          const char *principal, struct writer *out)
{
    SCOPED(caller_rights_clear) struct caller_rights caller = {0};
    uint64_t limit = BLOCKS_MAX;
    uint64_t end = 0;

    if (caller_rights_find(file, subject, principal, &caller) < 0 || !caller.rights)
        return;
    if (strcmp(principal, subject->identity.principal) != 0)
        limit = MIN(limit, MAX(subject->blocks, caller.rights->summary.rules_end));
    for (unsigned i = 0; i < GUARD_RANGES_MAX && end < limit; i++) {
        uint64_t first = rights_next(caller.rights, caller.by_mode, RIGHT_WRITE, end);

        if (first >= limit)
            return;
        end = rights_reach(caller.rights, caller.by_mode, RIGHT_WRITE, first, limit);
        writer_u64(out, first);
        writer_u64(out, end);
    }
}

void guard_describe(struct handle *object, const struct request *request, struct writer *out)
{
    struct guard_subject subject;

    if (object->base.type != REGULAR_FILE || subject_of_body(object, &subject) < 0) {
        writer_u8(out, 0);
    } else if (request->inquiry) {
        answer(object, &subject, request->principal, request->inquiry);
        writer_u8(out, request->inquiry->has_rules);
    } else {
        const bool marked = subject_is_marked(object, &subject);

        writer_u8(out, marked);
        if (marked)
            list_writable(object, &subject, request->principal, out);
    }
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

/* NULL unless a client is using an export of this FSAL's. */
static struct request *find_request(void)
{
    struct fsal_export *own =
        op_ctx && op_ctx->fsal_export ? op_ctx->fsal_export->sub_export : NULL;
    struct request *request = NULL;

    if (own && own->fsal == wrapped.own_module)
        (void)!BELOW_AS_CALLER(request_current(&request));
    return request;
}

static fsal_status_t test_access(struct fsal_obj_handle *cached, fsal_accessflags_t wanted,
                                 fsal_accessflags_t *allowed, fsal_accessflags_t *denied,
                                 bool owner_skip)
{
    fsal_accessflags_t by_mode = 0;
    fsal_status_t status = wrapped.test_access(cached, wanted, allowed, denied, owner_skip);
    const bool refused = status.major == ERR_FSAL_ACCESS;

    if (cached->type != REGULAR_FILE || !(wanted & MODE_RIGHTS) ||
        (FSAL_IS_ERROR(status) && !refused))
        return status;
    struct request *request = find_request();
    if (!request)
        return status;
    struct inquiry inquiry = {request_operation(request)->argop, .wanted = wanted & MODE_RIGHTS};
    if (refused || asks_about_whole_file(inquiry.operation))
        inquire(cached, request, &inquiry);
    if (!inquiry.has_rules)
        return status;

    /* Rules say nothing of executing. */
    if (!FSAL_IS_ERROR(
            wrapped.test_access(cached, FSAL_MODE_MASK_SET(FSAL_X_OK), NULL, NULL, false)))
        by_mode = FSAL_X_OK;
    const fsal_accessflags_t granted = inquiry.wanted & inquiry.held & (by_mode | ~FSAL_X_OK);
    request->mode_overruled |= refused;
    if (allowed)
        *allowed = granted;
    if (denied)
        *denied = inquiry.wanted & ~granted;
    return status_of(granted == inquiry.wanted ? 0 : -EACCES);
}

static void wrap(void)
{
    wrapped.own_module = op_ctx->fsal_export->fsal;
    wrapped.methods = op_ctx->ctx_export->exp_root_obj->obj_ops;
    wrapped.test_access = wrapped.methods->test_access;
    __atomic_store_n(&wrapped.methods->test_access, test_access, __ATOMIC_RELEASE);
}

void guard_install(void)
{
    pthread_once(&wrapped.once, wrap);
}

MODULE_FINI static void unwrap(void)
{
    if (wrapped.methods)
        wrapped.methods->test_access = wrapped.test_access;
}

static int check_blocks(const struct caller_rights *caller, uint64_t offset, uint64_t length)
{
    const uint64_t blocks = caller->subject->blocks;
    const uint64_t end_offset = offset + MIN(length, UINT64_MAX - offset);
    const uint64_t first = layout_blocks_before((struct place){offset / BLOCK_BYTES}, blocks);
    const uint64_t end =
        layout_blocks_before((struct place){layout_blocks_for(end_offset)}, blocks);

    if (first < end)
        return caller_rights_require(caller, RIGHT_READ, first, end, "read");
    /* Tree pages and the spill. Their entries are masked, so they give no block away. */
    if ((caller_rights_anywhere(caller) | caller->by_mode) & RIGHT_READ)
        return 0;
    return caller_rights_deny(caller, "read", NO_BLOCK);
}

/* The rules that let a request past MDCACHE may have been cleared since. */
static int check_mode(struct handle *body)
{
    struct facts facts;

    TRY(below_facts(body, &facts));
    return below_access(body, &facts, FSAL_R_OK);
}

int guard_read(struct handle *body, const struct request *request,
               const struct guard_subject *subject, bool bypass, struct fsal_io_arg *io)
{
    SCOPED(caller_rights_clear) struct caller_rights caller = {0};

    TRY(caller_rights_find(body, subject, request->principal, &caller));
    if (!caller.rights) {
        if (request->mode_overruled)
            TRY(check_mode(body));
        return result_of(below_read(body, bypass, io));
    }
    TRY(check_blocks(&caller, io->offset, io->iov[0].iov_len));
    TRY(result_of(below_read(body, bypass, io)));

    /* An append that a crash cut short can leave blocks past the end that the header gives. */
    const uint64_t limit = layout_body_bytes(subject->blocks, subject->spill_bytes);
    const uint64_t room = limit - MIN(limit, io->offset);
    if (io->io_amount > room) {
        io->io_amount = room;
        io->end_of_file = true;
    }
    return 0;
}

/* Opening, reading, staging edits, and byte-range locks. */
#include "ganesha-fsal/batch/batch.h"
#include "ganesha-fsal/descriptors.h"
#include "ganesha-fsal/kept.h"
#include "ganesha-fsal/methods/methods.h"
#include "ganesha-fsal/reserved.h"
#include "ganesha-fsal/rights/contributor.h"
#include "ganesha-fsal/rights/role.h"
#include "ganesha-fsal/transaction/transaction.h"
#include "ganesha-fsal/usage/locks.h"
#include "ganesha-fsal/usage/opens.h"

static int check_open_flags(fsal_openflags_t flags)
{
    TRY(request_admit());
    if (flags & FSAL_O_TRUNC)
        return -EPERM;
    /* Anyone who may read a file could otherwise stop everybody else's I/O. */
    return flags & (FSAL_O_DENY_READ | FSAL_O_DENY_WRITE | FSAL_O_DENY_WRITE_MAND) ? -ENOTSUP : 0;
}

static fsal_status_t open_file(struct fsal_obj_handle *object, struct state_t *state,
                               fsal_openflags_t flags, enum fsal_create_mode how, const char *name,
                               struct fsal_attrlist *wanted, fsal_verifier_t verifier,
                               struct fsal_obj_handle **out, struct fsal_attrlist *attrs,
                               bool *caller_must_check)
{
    struct fsal_obj_handle *same = NULL;
    int result;

    /* MDCACHE opens by handle whatever exists. */
    if (!name && how == FSAL_NO_CREATE) {
        result = state ? opens_attach(state, handle_of(object)) : 0;
        if (result < 0)
            return status_of(result);
        const fsal_status_t status =
            CALL_BELOW(handle_of(object), open2, state, flags, how, NULL, wanted, verifier, &same,
                       attrs, caller_must_check COMPAT_NO_ATTRS);

        if (state && !FSAL_IS_ERROR(status))
            handle_of(object)->latest_open = state;
        return status;
    }
    if (!name || how != FSAL_GUARDED || !state)
        return status_of(how == FSAL_NO_CREATE ? -ENOENT : -EPERM);

    SCOPED(names_release)
    struct name_change change = {
        .kind = NAME_CREATE_FILE,
        .to.object = handle_hold(handle_of(object)),
        .to_name = name,
        .open_state = state,
        .open_flags = flags,
        .new_attrs = attrs,
    };
    *caller_must_check = false;
    result = transaction_commit_creation(&change, out);
    if (result < 0)
        return status_of(result);
    handle_of(*out)->latest_open = state;
    (void)!opens_attach(state, handle_of(*out)); /* if it is being removed, it cannot grow */
    return status_of(0);
}

static fsal_status_t rtp_open(struct fsal_obj_handle *object, struct state_t *state,
                              fsal_openflags_t flags, enum fsal_create_mode how, const char *name,
                              struct fsal_attrlist *wanted, fsal_verifier_t verifier,
                              struct fsal_obj_handle **out, struct fsal_attrlist *attrs,
                              bool *caller_must_check COMPAT_DIRECTORY_ATTRS(parent))
{
    const int result =
        check_open_flags(flags) ?: descriptors_admit() ?: state ? opens_add(state, flags) : 0;

    if (result < 0)
        return status_of(result);
    const fsal_status_t status =
        open_file(object, state, flags, how, name, wanted, verifier, out, attrs, caller_must_check);

    if (FSAL_IS_ERROR(status))
        opens_remove(state);
    return status;
}

static fsal_status_t rtp_reopen(struct fsal_obj_handle *file, struct state_t *state,
                                fsal_openflags_t flags)
{
    int result = check_open_flags(flags);

    return result < 0 ? status_of(result) : CALL_BELOW(handle_of(file), reopen2, state, flags);
}

static fsal_openflags_t rtp_open_flags(struct fsal_obj_handle *file, struct state_t *state)
{
    return CALL_BELOW(handle_of(file), status2, state);
}

static fsal_status_t rtp_close_state(struct fsal_obj_handle *file, struct state_t *state)
{
    kept_note_close(handle_of(file), state);
    contributor_note_close(handle_of(file), state);
    locks_forget(state);
    opens_remove(state);
    return CALL_BELOW(handle_of(file), close2, state);
}

static fsal_status_t rtp_close(struct fsal_obj_handle *file)
{
    return CALL_BELOW(handle_of(file), close);
}

/* Keeps a guessed handle from reading files that are no part of any volume. */
static int check_readable(struct handle *file, struct guard_subject *subject)
{
    struct xattr_value header;
    int result = below_xattr_get(file, KEY_HEADER, &header);

    guard_subject_of(span_of(header.bytes, result < 0 ? 0 : header.size), subject);
    if (result == -ENODATA)
        result = reserved_check(file, VOLUME_RECORD_NAME);
    if (result == -ENODATA)
        result = reserved_check(file, PUBLISHED_NAME);
    return result == -ENODATA ? -EPERM : result;
}

static int read_file(struct handle *file, bool bypass, struct fsal_io_arg *io)
{
    SCOPED(lock_set_release) struct lock_set lock = {0};
    struct request *request;

    TRY(request_current(&request));
    if (request_operation(request)->argop != NFS4_OP_READ)
        return -ENOTSUP;
    if (!request->snapshot.count) {
        lock_set_share(&lock, handle_key(file));
        TRY(check_readable(file, &request->subject));
    }
    compat_prepare_read(io);
    int result = guard_read(file, request, &request->subject, bypass, io);
    if (!request_read_follows(request))
        lock_set_release(&request->snapshot);
    return result;
}

static void rtp_read(struct fsal_obj_handle *file, bool bypass, fsal_async_cb done,
                     struct fsal_io_arg *io, void *argument)
{
    done(file, status_of(read_file(handle_of(file), bypass, io)), io, argument);
}

static int stage_write(struct handle *file, struct fsal_io_arg *io)
{
    struct edit edit = {EDIT_WRITE, io->offset, compat_write_size(io), io->iov[0].iov_base};
    struct request *request;

    TRY(request_current(&request));
    /* Ganesha cuts a WRITE down to MaxWrite, and the commit would go ahead without the rest. */
    if (edit.length != request_operation(request)->nfs_argop4_u.opwrite.data.data_len)
        return -EINVAL;
    TRY(request->batch ? batch_add_body(edit.offset, span_of(edit.data, edit.length))
                       : transaction_add_edit(file, edit));
    io->fsal_stable = true;
    io->io_amount = edit.length;
    return 0;
}

static void rtp_write(struct fsal_obj_handle *file, bool bypass, fsal_async_cb done,
                      struct fsal_io_arg *io, void *argument)
{
    (void)bypass;
    done(file, status_of(stage_write(handle_of(file), io)), io, argument);
}

static fsal_status_t rtp_fallocate(struct fsal_obj_handle *file, struct state_t *state,
                                   uint64_t offset, uint64_t length, bool allocate)
{
    struct edit edit = {allocate ? EDIT_ALLOCATE : EDIT_DEALLOCATE, offset, length, NULL};

    (void)state;
    return status_of(transaction_add_edit(handle_of(file), edit));
}

static fsal_status_t rtp_seek(struct fsal_obj_handle *file, struct state_t *state,
                              struct io_info *info)
{
    (void)file, (void)state, (void)info;
    return status_of(-ENOTSUP);
}

/* Every transaction is durable before its reply. */
static fsal_status_t rtp_commit(struct fsal_obj_handle *file, off_t offset, size_t length)
{
    (void)file, (void)offset, (void)length;
    return status_of(request_admit());
}

static fsal_status_t rtp_lock(struct fsal_obj_handle *file, struct state_t *state, void *owner,
                              fsal_lock_op_t operation, fsal_lock_param_t *wanted,
                              fsal_lock_param_t *conflicting)
{
    /* Any client's request can make Ganesha drop the locks of one that has expired. */
    if (operation != FSAL_OP_UNLOCK && request_admit() < 0)
        return status_of(-EACCES);
    if (operation == FSAL_OP_LOCK && op_ctx->caller_addr &&
        role_require(wanted->lock_type == FSAL_LOCK_W ? ROLE_CONTRIBUTOR : ROLE_READER) < 0)
        return status_of(-EACCES);
    if (operation == FSAL_OP_LOCK && descriptors_admit() < 0)
        return status_of(-ENODESCRIPTOR);
    if (operation == FSAL_OP_LOCK && locks_admit(state, wanted) < 0)
        return status_of(-ETOOMANYLOCKS);
    if (operation == FSAL_OP_UNLOCK)
        locks_note_unlock(state);
    return CALL_BELOW(handle_of(file), lock_op2, state, owner, operation, wanted, conflicting);
}

void methods_add_file(struct fsal_obj_ops *methods)
{
    methods->open2 = rtp_open;
    methods->reopen2 = rtp_reopen;
    methods->status2 = rtp_open_flags;
    methods->close2 = rtp_close_state;
    methods->close = rtp_close;
    methods->read2 = rtp_read;
    methods->write2 = rtp_write;
    methods->fallocate = rtp_fallocate;
    methods->seek2 = rtp_seek;
    methods->commit2 = rtp_commit;
    methods->lock_op2 = rtp_lock;
}

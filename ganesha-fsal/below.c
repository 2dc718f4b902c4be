#include "ganesha-fsal/below.h"

#include "ganesha-fsal/hook/request.h"

#include <dlfcn.h>

int below_facts(struct handle *handle, struct facts *out)
{
    SCOPED(fsal_release_attrs) struct fsal_attrlist attrs;

    fsal_prepare_attrs(&attrs, ATTR_OWNER | ATTR_MODE | ATTR_NUMLINKS | ATTR_SIZE);
    TRY(result_of(CALL_BELOW(handle, getattrs, &attrs)));
    *out = (struct facts){attrs.owner, attrs.mode, attrs.numlinks, attrs.filesize};
    return 0;
}

int below_access(struct handle *handle, const struct facts *facts, fsal_accessflags_t wanted)
{
    /* The server's copy of a mode always leaves the owner's bits open. */
    if (facts->owner == op_ctx->creds.caller_uid)
        return 0;
    return result_of(
        BELOW(fsal_test_access(handle->sub, FSAL_MODE_MASK_SET(wanted), NULL, NULL, false)));
}

static int set_attrs(struct handle *handle, struct state_t *state, struct fsal_attrlist attrs)
{
    return result_of(CALL_BELOW(handle, setattr2, true, state, &attrs));
}

int below_set_mode(struct handle *handle, mode_t mode)
{
    return set_attrs(handle, NULL, (struct fsal_attrlist){.valid_mask = ATTR_MODE, .mode = mode});
}

int below_sync(struct handle *handle)
{
    return result_of(CALL_BELOW(handle, commit2, 0, 0));
}

/* Takes the address of sub, which the call that yields the status fills. */
static int wrap(fsal_status_t status, struct fsal_obj_handle *const *sub, struct handle **out)
{
    TRY(result_of(status));
    *out = handle_new(*sub);
    return 0;
}

int below_lookup(struct handle *directory, const char *name, struct fsal_attrlist *attrs,
                 struct handle **out)
{
    struct fsal_obj_handle *sub = NULL;

    return wrap(CALL_BELOW(directory, lookup, name, &sub, attrs), &sub, out);
}

int below_lookup_if_present(struct handle *directory, const char *name, struct handle **out)
{
    int result = below_lookup(directory, name, NULL, out);

    return result == -ENOENT ? 0 : result;
}

struct visit {
    struct fsal_export *export;
    struct handle *directory;
    below_visitor *visitor;
    void *argument;
    int result;
};

static enum fsal_dir_result visit_entry(const char *name, struct fsal_obj_handle *sub,
                                        struct fsal_attrlist *attrs, void *argument,
                                        fsal_cookie_t cookie)
{
    struct visit *visit = argument;
    SCOPED(below_leave) __attribute__((unused)) struct fsal_export *below = op_ctx->fsal_export;

    (void)attrs, (void)cookie;
    op_ctx->fsal_export = visit->export;
    AUTO(handle_release) struct handle *entry = handle_new(sub);
    visit->result = visit->visitor(visit->directory, name, entry, visit->argument);
    return visit->result ? DIR_TERMINATE : DIR_CONTINUE;
}

int below_list(struct handle *directory, below_visitor *visit, void *argument)
{
    struct visit state = {op_ctx->fsal_export, directory, visit, argument, 0};
    bool at_end = false;

    TRY(result_of(CALL_BELOW(directory, readdir, NULL, &state, visit_entry, ATTR_TYPE, &at_end)));
    return state.result;
}

int below_wire(struct handle *handle, struct wire_handle *out)
{
    struct gsh_buffdesc wire = {out->bytes, sizeof out->bytes};

    TRY(result_of(CALL_BELOW(handle, handle_to_wire, FSAL_DIGEST_NFSV4, &wire)));
    out->size = wire.len;
    return 0;
}

int below_find(struct span wire, struct handle **out)
{
    struct fsal_export *export = op_ctx->fsal_export->sub_export;
    struct fsal_obj_handle *sub = NULL;
    char bytes[NFS4_FHSIZE];
    struct gsh_buffdesc host = {bytes, wire.size};
    int flags = BYTE_ORDER == BIG_ENDIAN ? FH_FSAL_BIG_ENDIAN : 0;

    if (wire.size > sizeof bytes)
        return -ESTALE;
    memcpy(bytes, wire.data, wire.size);
    TRY(result_of(BELOW(export->exp_ops.wire_to_host(export, FSAL_DIGEST_NFSV4, &host, flags))));
    return wrap(BELOW(export->exp_ops.create_handle(export, &host, &sub, NULL)), &sub, out);
}

static struct state_t *state_new(void)
{
    struct fsal_export *export = op_ctx->fsal_export;

    return export->exp_ops.alloc_state(export, STATE_TYPE_SHARE, NULL);
}

static void state_free(struct state_t *state)
{
    op_ctx->fsal_export->exp_ops.free_state(op_ctx->fsal_export, state);
}
DEFINE_AUTO(struct state_t, state_free)

int below_create(struct handle *directory, const char *name, mode_t mode, struct state_t *state,
                 fsal_openflags_t flags, struct handle **out)
{
    AUTO(state_free) struct state_t *own = state ? NULL : state_new();
    struct fsal_attrlist attrs = {.valid_mask = ATTR_MODE, .mode = mode};
    struct fsal_obj_handle *sub = NULL;
    bool unchecked;

    TRY(wrap(CALL_BELOW(directory, open2, own ? own : state, flags, FSAL_GUARDED, name, &attrs,
                        NULL, &sub, NULL, &unchecked),
             &sub, out));
    if (own)
        CALL_BELOW(*out, close2, own);
    return 0;
}

int below_mkdir(struct handle *directory, const char *name, mode_t mode, struct handle **out)
{
    struct fsal_attrlist attrs = {.valid_mask = ATTR_MODE, .mode = mode};
    struct fsal_obj_handle *sub = NULL;

    return wrap(CALL_BELOW(directory, mkdir, name, &attrs, &sub, NULL), &sub, out);
}

int below_unlink(struct handle *directory, const char *name, struct handle *object)
{
    return result_of(CALL_BELOW(directory, unlink, object->sub, name));
}

int below_rename(struct handle *object, struct handle *from, const char *from_name,
                 struct handle *to, const char *to_name)
{
    return result_of(CALL_BELOW(object, rename, from->sub, from_name, to->sub, to_name));
}

struct user_cred below_become_server(void)
{
    struct user_cred caller = op_ctx->creds;

    op_ctx->creds = (struct user_cred){.caller_uid = geteuid(), .caller_gid = getegid()};
    return caller;
}

void below_restore_caller(const struct user_cred *caller)
{
    op_ctx->creds = *caller;
}

/* The module does not load without the hook. */
static void hold_credentials(bool hold)
{
    static const struct hook *_Atomic hook;

    if (!hook)
        hook = dlsym(RTLD_DEFAULT, HOOK_SYMBOL);
    hook->hold_credentials(hold);
}

bool below_begin_run(void)
{
    hold_credentials(true);
    return true;
}

void below_end_run(const bool *begun)
{
    (void)begun;
    hold_credentials(false);
}

int below_open(struct handle *handle, struct below_file *out)
{
    AUTO(state_free) struct state_t *state = state_new();
    struct fsal_obj_handle *same = NULL;
    bool unchecked;

    TRY(result_of(CALL_BELOW(handle, open2, state, FSAL_O_RDWR, FSAL_NO_CREATE, NULL, NULL, NULL,
                             &same, NULL, &unchecked)));
    *out = (struct below_file){handle, TAKE(state)};
    return 0;
}

void below_close(struct below_file *file)
{
    if (!file->state)
        return;
    CALL_BELOW(file->handle, close2, file->state);
    state_free(TAKE(file->state));
}

typedef void transfer_call(struct fsal_obj_handle *sub, bool bypass, struct fsal_io_arg *io,
                           struct async_process_data *progress);

/* Waits for the result, even from an FSAL that gives it on another thread. */
static fsal_status_t transfer(transfer_call *call, struct handle *handle, bool bypass,
                              struct fsal_io_arg *io)
{
    pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
    pthread_cond_t done = PTHREAD_COND_INITIALIZER;
    struct async_process_data progress = {.mutex = &mutex, .cond = &done};

    BELOW(call(handle->sub, bypass, io, &progress));
    return progress.ret;
}

fsal_status_t below_read(struct handle *handle, bool bypass, struct fsal_io_arg *io)
{
    return transfer(fsal_read, handle, bypass, io);
}

int below_write(const struct below_file *file, uint64_t offset, struct span data)
{
    union {
        struct fsal_io_arg io;
        char room[sizeof(struct fsal_io_arg) + sizeof(struct iovec)];
    } one;

    /* A write that runs out of space is short, and only the next one says why. */
    for (size_t done = 0; done < data.size; done += one.io.io_amount) {
        one.io =
            (struct fsal_io_arg){.state = file->state, .offset = offset + done, .iov_count = 1};
        one.io.iov[0] = (struct iovec){(void *)(data.data + done), data.size - done};
        TRY(result_of(transfer(fsal_write, file->handle, true, &one.io)));
        if (!one.io.io_amount)
            return -EIO;
    }
    return 0;
}

int below_allocate(const struct below_file *file, uint64_t offset, uint64_t length)
{
    return result_of(CALL_BELOW(file->handle, fallocate, file->state, offset, length, true));
}

int below_punch(const struct below_file *file, uint64_t offset, uint64_t length)
{
    return result_of(CALL_BELOW(file->handle, fallocate, file->state, offset, length, false));
}

int below_truncate(const struct below_file *file, uint64_t size)
{
    return set_attrs(file->handle, file->state,
                     (struct fsal_attrlist){.valid_mask = ATTR_SIZE, .filesize = size});
}

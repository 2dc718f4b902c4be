#include "ganesha-fsal/below.h"

#include "ganesha-fsal/descriptors.h"
#include "ganesha-fsal/hook/request.h"
#include "ganesha-fsal/shared_syncs.h"

#include <dlfcn.h>

int below_facts(struct handle *handle, struct facts *out)
{
    SCOPED(fsal_release_attrs) struct fsal_attrlist attrs;

    fsal_prepare_attrs(&attrs, ATTR_OWNER | ATTR_GROUP | ATTR_MODE | ATTR_NUMLINKS | ATTR_SIZE |
                                   ATTR_SPACEUSED);
    TRY(result_of(CALL_BELOW(handle, getattrs, &attrs)));
    *out = (struct facts){attrs.owner,    attrs.mode,  attrs.numlinks,
                          attrs.filesize, attrs.group, attrs.spaceused};
    return 0;
}

bool below_is_removed(struct handle *handle)
{
    struct facts facts;

    return below_facts(handle, &facts) == 0 && !facts.links;
}

int below_access(struct handle *handle, const struct facts *facts, fsal_accessflags_t wanted)
{
    /* The server's copy of a mode always leaves the owner's bits open. */
    if (facts->owner == op_ctx->creds.caller_uid)
        return 0;
    return result_of(BELOW_AS_CALLER(
        fsal_test_access(handle->sub, FSAL_MODE_MASK_SET(wanted), NULL, NULL, false)));
}

static int set_attrs(struct handle *handle, struct state_t *state, struct fsal_attrlist attrs)
{
    const struct fsal_attrlist wanted = attrs;
    struct facts facts;

    TRY(result_of(CALL_BELOW(handle, setattr2, true, state, &attrs)));
    if (!on_ceph())
        return 0;
    /* FSAL_CEPH 4.3 reports success whatever happens. */
    TRY(below_facts(handle, &facts));
    if (wanted.valid_mask == ATTR_SIZE)
        return facts.size == wanted.filesize ? 0 : -EIO;
    if (wanted.valid_mask & ATTR_OWNER)
        return facts.owner == wanted.owner ? 0 : -EIO;
    return facts.mode == wanted.mode ? 0 : -EIO;
}

int below_set_mode(struct handle *handle, mode_t mode)
{
    return set_attrs(handle, NULL, (struct fsal_attrlist){.valid_mask = ATTR_MODE, .mode = mode});
}

int below_set_owner(struct handle *handle, uid_t owner, gid_t group)
{
    return set_attrs(handle, NULL,
                     (struct fsal_attrlist){
                         .valid_mask = ATTR_OWNER | ATTR_GROUP, .owner = owner, .group = group});
}

int below_touch(struct handle *handle)
{
    struct fsal_attrlist attrs = {.valid_mask = ATTR_MTIME};

    clock_gettime(CLOCK_REALTIME, &attrs.mtime);
    return result_of(CALL_BELOW(handle, setattr2, true, NULL, &attrs));
}

int below_sync(struct handle *handle)
{
    const fsal_status_t status = CALL_BELOW(handle, commit2, 0, 0);

    descriptors_note_cached(handle);
    return result_of(status);
}

int below_space(struct handle *handle, fsal_dynamicfsinfo_t *out)
{
    struct fsal_export *export = op_ctx->fsal_export->sub_export;

    *out = (fsal_dynamicfsinfo_t){0};
    return result_of(BELOW(export->exp_ops.get_fs_dynamic_info(export, handle->sub, out)));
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
    struct level level;
    struct handle *directory;
    below_visitor *visitor;
    void *argument;
    fsal_cookie_t *cookie;
    int result;
};

static enum fsal_dir_result visit_entry(const char *name, struct fsal_obj_handle *sub,
                                        struct fsal_attrlist *attrs, void *argument,
                                        fsal_cookie_t cookie)
{
    struct visit *visit = argument;
    AT_LEVEL(visit->level);

    (void)attrs;
    *visit->cookie = cookie;
    AUTO(handle_release) struct handle *entry = handle_new(sub);
    visit->result = visit->visitor(visit->directory, name, entry, visit->argument);
    return visit->result ? DIR_TERMINATE : DIR_CONTINUE;
}

int below_list(struct handle *directory, below_visitor *visit, void *argument)
{
    return below_list_from(directory, &(fsal_cookie_t){0}, visit, argument);
}

int below_list_from(struct handle *directory, fsal_cookie_t *cookie, below_visitor *visit,
                    void *argument)
{
    struct visit state = {level_current(), directory, visit, argument, cookie, 0};
    fsal_cookie_t start = *cookie;
    bool at_end = false;

    TRY(result_of(CALL_BELOW(directory, readdir, start ? &start : NULL, &state, visit_entry,
                             ATTR_TYPE, &at_end)));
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
    int result = wrap(BELOW(export->exp_ops.create_handle(export, &host, &sub, NULL)), &sub, out);
    if (result < 0 || !on_ceph() || !handle_is_alone(*out) || !below_is_removed(*out))
        return result == -ENOENT ? -ESTALE : result;
    /* CephFS would find it until it is purged, which each look puts off. */
    handle_release(TAKE(*out));
    return -ESTALE;
}

static struct state_t *state_new(void)
{
    struct fsal_export *export = op_ctx->fsal_export;

    return export->exp_ops.alloc_state(export, STATE_TYPE_SHARE, NULL);
}

static void state_free(struct state_t *state)
{
    compat_free_state(op_ctx->fsal_export, state);
}
DEFINE_AUTO(struct state_t, state_free)

int below_create(struct handle *directory, const char *name, mode_t mode, struct state_t *state,
                 fsal_openflags_t flags, struct handle **out)
{
    AUTO(state_free) struct state_t *own = state ? NULL : state_new();
    struct fsal_attrlist attrs = {.valid_mask = ATTR_MODE, .mode = mode};
    struct fsal_obj_handle *sub = NULL;
    bool unchecked;

    TRY(wrap(CALL_AS_CALLER(directory, open2, own ? own : state, flags, FSAL_GUARDED, name, &attrs,
                            NULL, &sub, NULL, &unchecked COMPAT_NO_ATTRS),
             &sub, out));
    if (own)
        CALL_BELOW(*out, close2, own);
    return 0;
}

int below_mkdir(struct handle *directory, const char *name, mode_t mode, struct handle **out)
{
    struct fsal_attrlist attrs = {.valid_mask = ATTR_MODE, .mode = mode};
    struct fsal_obj_handle *sub = NULL;

    return wrap(CALL_AS_CALLER(directory, mkdir, name, &attrs, &sub, NULL COMPAT_NO_ATTRS), &sub,
                out);
}

/* A failure here must not pass for a refusal of the change, which has been made. */
static int sync_name_change(fsal_status_t change, struct handle *directory, struct handle *named)
{
    TRY(result_of(change));
    /* A directory's sync waits only for its last change, and another MDS may have earlier ones. */
    if (named)
        shared_syncs_note(named, NULL);

    int result = below_sync_on_ceph(directory, NULL);
    if (result < 0)
        LogFatal(COMPONENT_FSAL,
                 "cannot sync directory inode %" PRIu64
                 ": %s; check the Ceph cluster, and start the server again",
                 directory->base.fileid, strerror(-result));
    return 0;
}

int below_link(struct handle *object, struct handle *directory, const char *name)
{
    return sync_name_change(CALL_BELOW(object, link, directory->sub, name COMPAT_NO_ATTRS),
                            directory, object);
}

int below_unlink(struct handle *directory, const char *name, struct handle *object)
{
    return sync_name_change(CALL_AS_CALLER(directory, unlink, object->sub, name COMPAT_NO_ATTRS),
                            directory, NULL);
}

int below_remove_if_present(struct handle *directory, const char *name)
{
    AUTO(handle_release) struct handle *object = NULL;
    AS_SERVER;

    TRY(below_lookup_if_present(directory, name, &object));
    return object ? below_unlink(directory, name, object) : 0;
}

int below_rename(struct handle *object, struct handle *from, const char *from_name,
                 struct handle *to, const char *to_name)
{
    return sync_name_change(CALL_AS_CALLER(object, rename, from->sub, from_name, to->sub,
                                           to_name COMPAT_NO_ATTRS COMPAT_NO_ATTRS),
                            to, object);
}

struct user_cred below_become_server(void)
{
    struct user_cred caller = op_ctx->creds;

    op_ctx->creds = on_ceph()
                        ? (struct user_cred){0}
                        : (struct user_cred){.caller_uid = geteuid(), .caller_gid = getegid()};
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
                             &same, NULL, &unchecked COMPAT_NO_ATTRS)));
    *out = (struct below_file){handle, TAKE(state)};
    return 0;
}

int below_open_or_make(struct handle *directory, const char *name, mode_t mode,
                       struct below_file *out)
{
    AUTO(handle_release) struct handle *file = NULL;

    TRY(below_lookup_if_present(directory, name, &file));
    if (!file)
        TRY(below_create(directory, name, mode, NULL, FSAL_O_RDWR, &file));
    TRY(file->base.type == REGULAR_FILE ? below_open(file, out) : -EIO);
    file = NULL;
    return 0;
}

int below_close_checking(struct below_file *file)
{
    AUTO(state_free) struct state_t *state = TAKE(file->state);

    return state ? result_of(CALL_BELOW(file->handle, close2, state)) : 0;
}

void below_close(struct below_file *file)
{
    (void)!below_close_checking(file);
}

/* libcephfs throws buffered writes away when the cluster fills, and only a close says so. */
int below_check_writes(struct below_file *file)
{
    if (!on_ceph() || !file || !file->state)
        return 0;

    struct below_file old = *file;
    TRY(below_open(old.handle, file));
    return below_close_checking(&old);
}

int below_sync_on_ceph(struct handle *handle, struct below_file *file)
{
    if (!on_ceph() || shared_syncs_note(handle, file))
        return 0;
    TRY(below_sync(handle));
    return below_check_writes(file);
}

typedef void transfer_call(struct fsal_obj_handle *sub, bool bypass, struct fsal_io_arg *io,
                           struct async_process_data *progress);

/* Waits for the result, even from an FSAL that gives it on another thread. */
static fsal_status_t transfer(transfer_call *call, struct handle *handle, bool bypass,
                              struct fsal_io_arg *io)
{
    pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
    pthread_cond_t done = PTHREAD_COND_INITIALIZER;
    struct async_process_data progress = COMPAT_PROGRESS(&mutex, &done);

    BELOW(call(handle->sub, bypass, io, &progress));
    return progress.ret;
}

fsal_status_t below_read(struct handle *handle, bool bypass, struct fsal_io_arg *io)
{
    const fsal_status_t status = transfer(fsal_read, handle, bypass, io);

    descriptors_note_cached(handle);
    return status;
}

int below_read_at(const struct below_file *file, uint64_t offset, uint8_t *bytes, size_t *size)
{
    size_t done = 0;

    while (done < *size) {
        COMPAT_IO(io, file->state, offset + done, bytes + done, *size - done);

        TRY(result_of(below_read(file->handle, true, io)));
        if (!io->io_amount)
            break;
        done += io->io_amount;
    }
    *size = done;
    return 0;
}

int below_read_file(struct handle *directory, const char *name, struct handle **file,
                    uint8_t *bytes, size_t *size)
{
    TRY(below_lookup(directory, name, NULL, file));
    if ((*file)->base.type != REGULAR_FILE)
        return -ENOENT;
    return below_read_at(&(struct below_file){.handle = *file}, 0, bytes, size);
}

/* FSAL_VFS reports no error past the last data, but only an end. */
int below_find_data(struct handle *handle, uint64_t *offset)
{
    SCOPED(below_close) struct below_file file = {0};
    struct io_info info = {.io_content = {NFS4_CONTENT_DATA, .hole.di_offset = *offset}};

    if (on_ceph())
        return 0;
    TRY(below_open(handle, &file));
    const int result = result_of(CALL_BELOW(handle, seek2, file.state, &info));

    TRY(result == -ENXIO ? 0 : result);
    *offset = result < 0 || info.io_eof ? UINT64_MAX : info.io_content.hole.di_offset;
    return 0;
}

int below_write(const struct below_file *file, uint64_t offset, struct span data)
{
    /* A write that runs out of space is short, and only the next one says why. */
    for (size_t done = 0; done < data.size;) {
        COMPAT_IO(io, file->state, offset + done, (void *)(data.data + done), data.size - done);

        TRY(result_of(transfer(fsal_write, file->handle, true, io)));
        if (!io->io_amount)
            return -EIO;
        done += io->io_amount;
    }
    return 0;
}

/* CephFS reserves nothing: its fallocate only lengthens a file, or in later versions fails. */
int below_allocate(const struct below_file *file, uint64_t offset, uint64_t length)
{
    struct facts facts;

    if (!on_ceph())
        return below_claim(file, offset, length);
    TRY(below_facts(file->handle, &facts));
    return facts.size < offset + length ? below_write(file, offset + length - 1, span_of("", 1))
                                        : 0;
}

int below_claim(const struct below_file *file, uint64_t offset, uint64_t length)
{
    if (on_ceph())
        return 0;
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

#include "ganesha-fsal/handle.h"

#include "ganesha-fsal/descriptors.h"

#include <uthash.h>

struct fsal_obj_ops handle_methods;

/* How many handles an inode has. */
struct tally {
    struct inode_key key;
    unsigned handles;
    UT_hash_handle hh;
};

static pthread_mutex_t tallies_lock = PTHREAD_MUTEX_INITIALIZER;
static struct tally *tallies; /* under the lock, as is all in them */

static struct tally *tally_join(struct inode_key key)
{
    WITH_LOCK(&tallies_lock);
    struct tally *tally;

    HASH_FIND(hh, tallies, &key, sizeof key, tally);
    if (!tally) {
        tally = gsh_calloc(1, sizeof *tally);
        tally->key = key;
        HASH_ADD(hh, tallies, key, sizeof key, tally);
        if (!tally->hh.tbl)
            abort();
    }
    tally->handles++;
    return tally;
}

static void tally_leave(struct tally *tally)
{
    WITH_LOCK(&tallies_lock);

    if (--tally->handles)
        return;
    HASH_DEL(tallies, tally);
    gsh_free(tally);
}

struct rtp_export *export_current(void)
{
    return container_of(op_ctx->fsal_export, struct rtp_export, base);
}

bool export_enter(struct rtp_export *export, struct req_op_context *context)
{
    struct gsh_export *listed = get_gsh_export(export->base.export_id);

    if (listed)
        init_op_context_simple(context, listed, &export->base); /* takes the reference */
    return listed;
}

bool on_ceph(void)
{
    return export_current()->on_ceph;
}

struct level level_current(void)
{
    return (struct level){op_ctx->fsal_export, op_ctx->creds};
}

struct level level_below(bool as_caller)
{
    return (struct level){op_ctx->fsal_export->sub_export,
                          as_caller || !on_ceph() ? op_ctx->creds : (struct user_cred){0}};
}

struct level level_enter(struct level level)
{
    const struct level left = level_current();

    level_resume(&level);
    return left;
}

void level_resume(const struct level *level)
{
    op_ctx->fsal_export = level->export;
    op_ctx->creds = level->creds;
}

struct handle *handle_new(struct fsal_obj_handle *sub)
{
    struct handle *handle = gsh_calloc(1, sizeof *handle);

    compat_handle_init(&handle->base, sub->type);
    handle->base.obj_ops = &handle_methods;
    handle->base.fs = sub->fs;
    handle->base.fsid = sub->fsid;
    handle->base.fileid = sub->fileid;
    handle->sub = sub;
    handle->references = 1;
    if (on_ceph())
        handle->tally = tally_join(handle_key(handle));
    return handle;
}

struct handle *handle_hold(struct handle *handle)
{
    handle->references++;
    return handle;
}

void handle_release(struct handle *handle)
{
    if (!handle || --handle->references)
        return;
    descriptors_forget(handle);
    /* With no export, this is Ganesha's last sweep, in which each FSAL frees its own handles. */
    if (op_ctx && op_ctx->fsal_export) {
        /* Releasing would close it too, but leave it in Ganesha's count of open files. */
        BELOW(fsal_close(handle->sub));
        CALL_BELOW(handle, release);
    }
    if (handle->tally)
        tally_leave(handle->tally);
    compat_handle_fini(&handle->base);
    gsh_free(handle);
}

struct inode_key handle_key(const struct handle *handle)
{
    return (struct inode_key){handle->base.fsid.major, handle->base.fsid.minor,
                              handle->base.fileid};
}

bool handle_same(const struct handle *a, const struct handle *b)
{
    return a && b && inode_key_equal(handle_key(a), handle_key(b));
}

bool handle_is_directory(const struct handle *handle)
{
    return handle && handle->base.type == DIRECTORY;
}

bool handle_is_export_root(const struct handle *handle)
{
    return handle && inode_key_equal(handle_key(handle), export_current()->root);
}

bool handle_is_alone(const struct handle *handle)
{
    WITH_LOCK(&tallies_lock);

    return handle->tally->handles == 1;
}

/* FSAL_CEPH gives each snapshot an fsid of its own. */
bool handle_is_snapshot(const struct handle *handle)
{
    const struct inode_key root = export_current()->root;

    return on_ceph() && (handle->base.fsid.major != root.fsid_major ||
                         handle->base.fsid.minor != root.fsid_minor);
}

void handle_invalidate(struct handle *handle, uint32_t flags)
{
    const struct fsal_up_vector *up = op_ctx->fsal_export->up_ops;
    struct gsh_buffdesc key;

    CALL_BELOW(handle, handle_to_key, &key);
    up->invalidate(up, &key, flags);
}

/* A descriptor keeps a local file, but any handle keeps one in CephFS. */
void handle_forget(struct handle *handle)
{
    const struct fsal_up_vector *up = op_ctx->fsal_export->up_ops;
    struct gsh_buffdesc key;

    handle_invalidate(handle, FSAL_UP_INVALIDATE_ATTRS | FSAL_UP_INVALIDATE_CLOSE);
    if (!on_ceph())
        return;
    CALL_BELOW(handle, handle_to_key, &key);
    AT_LEVEL(((struct level){up->up_fsal_export, op_ctx->creds}));
    up->try_release(up, &key, 0);
}

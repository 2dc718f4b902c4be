#include "client-module/plain/plain.h"

#include "client-module/plain/operations.h"
#include "client-module/store/nfs/connection.h"
#include "common/clock.h"

#include <string.h>
#include <sys/param.h>

enum {
    WALK_LAST_OPS = 3 /* after the last LOOKUP */
};

struct nfs_call *plain_call(struct store *store, struct store_object *object, unsigned flags)
{
    struct nfs_call *call = nfs_call_new(store->client, flags);

    if (call)
        nfs_putfh(call, &plain_object_of(object)->fh);
    return call;
}

size_t plain_write_bytes(const struct plain *plain)
{
    size_t allowed = nfs_client_call_limits(plain->base.client).payload_bytes;

    return MIN(allowed, plain->write_bytes);
}

static void plain_free(struct store *store)
{
    cache_forget_all_names(plain_of(store));
    cache_release(store, store->root);
    free(store);
}

static int plain_statfs(struct store *store, struct statvfs *out)
{
    AUTO(nfs_call_free) struct nfs_call *call = plain_call(store, store->root, 0);

    if (!call)
        return -ENOMEM;
    nfs_statfs(call, out);
    return nfs_call_run(call);
}

/* Fetches the attributes, after an OPEN if there is one to make. */
static int refresh(struct store *store, struct store_object *object, struct store_open *open)
{
    AUTO(nfs_call_free) struct nfs_call *call = plain_call(store, object, 0);
    struct sighting seen = {.asked_ns = clock_now_ns()};

    if (!call)
        return -ENOMEM;
    if (open)
        nfs_open_current(call, nfs_open_of(open), &plain_object_of(object)->fh);
    nfs_getattr(call, &seen.attr);
    TRY(nfs_call_run(call));
    cache_observe(plain_of(store), plain_object_of(object), &seen);
    return 0;
}

static int plain_getattr(struct store *store, struct store_object *object, enum store_age age,
                         struct store_attr *out)
{
    cache_attr(plain_of(store), plain_object_of(object), out);
    if (cache_suffices(plain_of(store), age, out->expires_ns))
        return 0;
    if (age == STORE_AGE_CACHED)
        return -EWOULDBLOCK;
    TRY(refresh(store, object, NULL));
    cache_attr(plain_of(store), plain_object_of(object), out);
    return 0;
}

static int plain_open_file(struct store *store, struct store_object *object,
                           struct store_open *open, bool will_read)
{
    (void)will_read;
    return refresh(store, object, open);
}

static bool cached_access(struct plain *plain, const struct plain_object *object, int *granted)
{
    WITH_LOCK(&plain->lock);

    *granted = object->access;
    return cache_suffices(plain, STORE_AGE_RECENT, object->access_expires_ns);
}

static int fetch_access(struct plain *plain, struct plain_object *object, int *granted)
{
    AUTO(nfs_call_free) struct nfs_call *call = plain_call(&plain->base, &object->base, 0);
    int64_t asked_ns = clock_now_ns();

    if (!call)
        return -ENOMEM;
    nfs_access(call, R_OK | W_OK | X_OK, granted);
    TRY(nfs_call_run(call));

    WITH_LOCK(&plain->lock);
    if (object->edited_ns < asked_ns) {
        object->access = *granted;
        object->access_expires_ns = asked_ns + plain->settings.actimeo_ns;
    }
    return 0;
}

static int plain_access(struct store *store, struct store_object *object, int wanted)
{
    int granted;

    if (!cached_access(plain_of(store), plain_object_of(object), &granted))
        TRY(fetch_access(plain_of(store), plain_object_of(object), &granted));
    return wanted & ~granted ? -EACCES : 0;
}

static int plain_readlink(struct store *store, struct store_object *object, char **out)
{
    AUTO(nfs_call_free) struct nfs_call *call = plain_call(store, object, 0);
    struct span target;

    if (!call)
        return -ENOMEM;
    nfs_readlink(call, &target);
    TRY(nfs_call_run(call));
    *out = strndup((const char *)target.data, target.size);
    return *out ? 0 : -ENOMEM;
}

/* Ganesha's FSAL_VFS, which serves the plain export, has no xattr operations. */
static int plain_getxattr(struct store *store, struct store_object *object, enum store_age age,
                          const char *name, uint8_t **out, size_t *size)
{
    (void)store;
    (void)object;
    (void)age;
    (void)name;
    *out = NULL;
    *size = 0;
    return -EOPNOTSUPP;
}

static const struct store_ops plain_ops = {
    .free = plain_free,
    .hold = cache_hold,
    .release = cache_release,
    .connection = connection_state,
    .pace = connection_pace,
    .stop_waiting = connection_stop_waiting,
    .statfs = plain_statfs,
    .getattr = plain_getattr,
    .access = plain_access,
    .change = plain_change,
    .readlink = plain_readlink,
    .getxattr = plain_getxattr,
    .lookup = plain_lookup,
    .list = plain_list,
    .preload = plain_preload,
    .create = plain_create,
    .link = plain_link,
    .remove = plain_remove,
    .rename = plain_rename,
    .open_new = opens_new,
    .open_free = opens_free,
    .open = plain_open_file,
    .lock_set = opens_lock_set,
    .lock_keep = opens_lock_keep,
    .lock_test = opens_lock_test,
    .lock_held = opens_lock_held,
    .lock_lost = opens_lock_lost,
    .read = plain_read,
    .write = plain_write,
    .sync = plain_sync,
    .fallocate = plain_fallocate,
    .seek = plain_seek,
};

/* Follows as many names of *rest as one call holds, from seen->fh or else the server's root. */
static int walk_part(struct nfs_client *client, char **rest, struct sighting *seen,
                     struct nfs_limits *limits)
{
    AUTO(nfs_call_free) struct nfs_call *call = nfs_call_new(client, 0);
    const unsigned ops = nfs_client_call_limits(client).ops;

    if (!call)
        return -ENOMEM;
    seen->asked_ns = clock_now_ns();
    if (seen->fh.size)
        nfs_putfh(call, &seen->fh);
    else
        nfs_putrootfh(call);
    while (*rest && nfs_call_added(call) + WALK_LAST_OPS < ops) {
        const char *name = strsep(rest, "/");

        if (*name)
            nfs_lookup(call, name);
    }
    nfs_getfh(call, &seen->fh);
    nfs_getattr(call, &seen->attr);
    nfs_limits(call, limits);
    return nfs_call_run(call);
}

static int walk(struct nfs_client *client, const char *path, struct sighting *root,
                struct nfs_limits *limits)
{
    AUTO_FREE char *copy = strdup(path);

    if (!copy)
        return -ENOMEM;
    root->fh.size = 0;
    for (char *rest = copy; rest;)
        TRY(walk_part(client, &rest, root, limits));
    return S_ISDIR(root->attr.stat.st_mode) ? 0 : -ENOTDIR;
}

static int explain(const char *path, int error, struct fault *fault)
{
    if (error == -ENOENT || error == -ENOTDIR)
        return FAIL(fault, FAULT_OTHER,
                    "the server has no folder %s; check the name, and that the server was made "
                    "with --plain",
                    path);
    if (error == -EPERM && geteuid())
        return FAIL(fault, FAULT_DENIED,
                    "the server refuses access to %s, perhaps for want of a reserved port; mount "
                    "as root, or give the export the option 'insecure'",
                    path);
    if (error == -EACCES || error == -EPERM)
        return FAIL(fault, FAULT_DENIED,
                    "the server refuses access to %s; check its permissions and the sec= option",
                    path);
    return FAIL(fault, error == -ETIMEDOUT ? FAULT_UNREACHABLE : FAULT_OTHER,
                "cannot open %s on the server: %s; check the server's log", path, strerror(-error));
}

int plain_open(struct nfs_client *client, const char *path, const struct store_settings *settings,
               struct store **out, struct fault *fault)
{
    AUTO_FREE struct plain *plain = malloc(sizeof *plain);
    struct plain_object *root;
    struct nfs_limits limits;
    struct sighting seen;
    int error = plain ? walk(client, path, &seen, &limits) : -ENOMEM;

    if (error)
        return explain(path, error, fault);
    *plain = (struct plain){
        .base = {&plain_ops, client, .join_lock = PTHREAD_MUTEX_INITIALIZER, .size_max = INT64_MAX,
                 .small_writes = limits.write_bytes < STORE_WRITE_BYTES_MAX},
        .settings = *settings,
        .write_bytes = limits.write_bytes ? limits.write_bytes : STORE_IO_BYTES_MAX,
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .knows_uid = !*nfs_client_principal(client),
        .uid = geteuid(),
    };
    if (limits.file_bytes && limits.file_bytes < INT64_MAX)
        plain->base.size_max = limits.file_bytes;
    root = cache_object(plain, &seen);
    if (!root)
        return explain(path, -ENOMEM, fault);
    plain->base.root = &root->base;
    *out = &TAKE(plain)->base;
    return 0;
}

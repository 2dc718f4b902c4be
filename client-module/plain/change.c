#include "client-module/plain/change.h"

enum {
    OWNER_FIELDS = NFS_SET_UID | NFS_SET_GID
};

static bool is_now(const struct store_change *change, struct timespec time)
{
    return change->fields & STORE_CTIME && time.tv_sec == change->ctime.tv_sec &&
           time.tv_nsec == change->ctime.tv_nsec;
}

struct settings settings_of(const struct store_change *change, bool writes)
{
    static const unsigned pairs[][2] = {
        {STORE_MODE, NFS_SET_MODE}, {STORE_UID, NFS_SET_UID},     {STORE_GID, NFS_SET_GID},
        {STORE_SIZE, NFS_SET_SIZE}, {STORE_ATIME, NFS_SET_ATIME}, {STORE_MTIME, NFS_SET_MTIME},
    };
    struct settings settings = {0};

    store_change_apply(change, &settings.values);
    for (size_t i = 0; i < COUNT_OF(pairs); i++)
        if (change->fields & pairs[i][0])
            settings.fields |= pairs[i][1];
    if (is_now(change, change->atime))
        settings.values.st_atim.tv_nsec = UTIME_NOW;
    if (is_now(change, change->mtime)) {
        settings.values.st_mtim.tv_nsec = UTIME_NOW;
        if ((writes || change->fields & STORE_SIZE) && !(change->fields & STORE_ATIME))
            settings.fields &= ~NFS_SET_MTIME;
    }
    return settings;
}

/* A new owner goes first, because it clears the set-id bits of a mode that came with it. */
void edit_call_end(struct nfs_call *call, struct edit *edit, const struct settings *settings)
{
    if (settings->fields & OWNER_FIELDS)
        nfs_setattr(call, settings->fields & OWNER_FIELDS, &settings->values);
    if (settings->fields & ~OWNER_FIELDS)
        nfs_setattr(call, settings->fields & ~OWNER_FIELDS, &settings->values);
    nfs_getattr(call, &edit->after);
}

struct nfs_call *edit_call(struct edit *edit, unsigned flags)
{
    struct nfs_call *call = plain_call(&edit->plain->base, &edit->object->base, flags);

    if (call)
        nfs_getattr(call, &edit->before);
    return call;
}

int settings_apply(struct store *store, struct store_object *object,
                   const struct settings *settings)
{
    SCOPED(edit_end) struct edit edit = edit_begin(store, object);
    AUTO(nfs_call_free) struct nfs_call *call = edit_call(&edit, NFS_CALL_ONCE);

    if (!call)
        return -ENOMEM;
    edit.sets_size = settings->fields & NFS_SET_SIZE;
    edit_call_end(call, &edit, settings);
    return nfs_call_run(call);
}

int settings_salvage(struct store *store, struct store_object *object, struct settings settings,
                     int error)
{
    if (error != -EPERM || !(settings.fields & OWNER_FIELDS))
        return error;
    settings.fields &= ~OWNER_FIELDS;
    settings.values.st_mode &= ~(S_ISUID | S_ISGID);
    if (settings.fields)
        TRY(settings_apply(store, object, &settings));
    return error;
}

int plain_change(struct store *store, struct store_object *object,
                 const struct store_change *change)
{
    struct settings settings = settings_of(change, false);

    if (change->xattr_count)
        return -EOPNOTSUPP;
    if (!settings.fields)
        return 0;
    SCOPED(update_leave) struct update update = {.object = object};

    update_join(store, &update, 1);
    update_wait_first(&update);
    return settings_salvage(store, object, settings, settings_apply(store, object, &settings));
}

/* Contents and attributes. */
#include "client-module/plain/operations.h"
#include "common/log.h"

#include <fcntl.h>
#include <string.h>
#include <sys/param.h>
#include <utlist.h>

enum {
    OWNER_FIELDS = NFS_SET_UID | NFS_SET_GID,
    APPEND_TRIES_MAX = 100,
};

/* A write's place in its file's order. Writes run side by side, up to one that must run alone. */
struct write_turn {
    bool alone;
    struct write_turn *prev, *next;
};

/* A change, as SETATTR wants it. */
struct settings {
    unsigned fields;
    struct stat values;
};

static bool is_now(const struct store_change *change, struct timespec time)
{
    return change->fields & STORE_CTIME && time.tv_sec == change->ctime.tv_sec &&
           time.tv_nsec == change->ctime.tv_nsec;
}

/* The server keeps the ctime by itself, and the mtime too when the contents change. */
static struct settings settings_of(const struct store_change *change, bool writes)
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

/*
 * Completes an edit's call and runs it. A new owner goes first, because it clears the set-id bits
 * of a mode that came with it.
 */
static int run_edit(struct nfs_call *call, struct edit *edit, const struct settings *settings)
{
    if (settings->fields & OWNER_FIELDS)
        nfs_setattr(call, settings->fields & OWNER_FIELDS, &settings->values);
    if (settings->fields & ~OWNER_FIELDS)
        nfs_setattr(call, settings->fields & ~OWNER_FIELDS, &settings->values);
    nfs_getattr(call, &edit->after);
    return nfs_call_run(call);
}

static struct nfs_call *edit_call(struct edit *edit, unsigned flags)
{
    struct nfs_call *call = plain_call(&edit->plain->base, &edit->object->base, flags);

    if (call)
        nfs_getattr(call, &edit->before);
    return call;
}

static int set_attributes(struct store *store, struct store_object *object,
                          const struct settings *settings)
{
    SCOPED(edit_end) struct edit edit = edit_begin(store, object);
    AUTO(nfs_call_free) struct nfs_call *call = edit_call(&edit, NFS_CALL_ONCE);

    edit.sets_size = settings->fields & NFS_SET_SIZE;
    return call ? run_edit(call, &edit, settings) : -ENOMEM;
}

/* A change may stand for several system calls, so a refused owner must not take the rest along. */
static int salvage(struct store *store, struct store_object *object, struct settings settings,
                   int error)
{
    if (error != -EPERM || !(settings.fields & OWNER_FIELDS))
        return error;
    settings.fields &= ~OWNER_FIELDS;
    settings.values.st_mode &= ~(S_ISUID | S_ISGID);
    if (settings.fields)
        TRY(set_attributes(store, object, &settings));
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
    return salvage(store, object, settings, set_attributes(store, object, &settings));
}

int plain_read(struct store *store, struct store_object *object, uint64_t offset, size_t size,
               uint8_t *out, size_t *got)
{
    bool at_eof = false;

    for (*got = 0; *got < size && !at_eof;) {
        AUTO(nfs_call_free) struct nfs_call *call = plain_call(store, object, 0);
        struct span data;

        if (!call)
            return -ENOMEM;
        nfs_read(call, offset + *got, size - *got, &data);
        TRY(nfs_call_run(call));
        at_eof = nfs_call_at_eof(call) || !data.size;
        if (data.size)
            memcpy(out + *got, data.data, data.size);
        *got += data.size;
    }
    return 0;
}

int plain_write_enqueue(struct store *store, struct store_write *write)
{
    struct write_turn *turn = malloc(sizeof *turn);
    WITH_LOCK(&plain_of(store)->lock);

    if (!turn)
        return -ENOMEM;
    turn->alone = write->append || settings_of(&write->change, write->extent_count).fields;
    DL_APPEND(plain_object_of(write->object)->turns, turn);
    write->ticket = turn;
    return 0;
}

static bool may_start(const struct plain_object *object, const struct write_turn *turn)
{
    for (const struct write_turn *ahead = object->turns; ahead != turn; ahead = ahead->next)
        if (ahead->alone || turn->alone)
            return false;
    return true;
}

static void await_turn(struct plain *plain, const struct store_write *write)
{
    WITH_LOCK(&plain->lock);

    while (!may_start(plain_object_of(write->object), write->ticket))
        pthread_cond_wait(&plain->turn_ended, &plain->lock);
}

static void end_turn(struct plain *plain, struct store_write *write)
{
    AUTO_FREE struct write_turn *turn = TAKE(write->ticket);
    WITH_LOCK(&plain->lock);

    DL_DELETE(plain_object_of(write->object)->turns, turn);
    pthread_cond_broadcast(&plain->turn_ended);
}

/* A new verifier means a restart, which may have lost what was not committed. Needs the lock. */
static bool check_verifier(struct plain_object *object, const struct nfs_call *call)
{
    uint8_t verifier[NFS_VERIFIER_BYTES];

    if (!nfs_call_verifier(call, verifier))
        return false;
    if (object->writes != object->committed &&
        memcmp(verifier, object->verifier, sizeof verifier) != 0)
        object->writes_lost = true;
    memcpy(object->verifier, verifier, sizeof verifier);
    return true;
}

static int run_write(struct nfs_call *call, struct edit *edit, const struct settings *settings)
{
    int error = run_edit(call, edit, settings);
    WITH_LOCK(&edit->plain->lock);

    if (check_verifier(edit->object, call))
        edit->object->writes++;
    return error;
}

static void add_write(struct nfs_call *call, uint64_t offset, struct span data)
{
    nfs_write(call, offset, &(struct iovec){(void *)data.data, data.size}, 1);
}

static int write_extents(struct store *store, const struct store_write *write,
                         const struct settings *settings)
{
    SCOPED(edit_end) struct edit edit = edit_begin(store, write->object);
    AUTO(nfs_call_free) struct nfs_call *call = edit_call(&edit, 0);

    if (!call)
        return -ENOMEM;
    for (unsigned i = 0; i < write->extent_count; i++)
        add_write(call, write->extents[i].offset, write->extents[i].data);
    return run_write(call, &edit, settings);
}

/* Writes at *end if that is the end of the file. If not, corrects it and returns NFS_CONFLICT. */
static int try_append(struct store *store, const struct store_write *write,
                      const struct settings *settings, off_t *end)
{
    SCOPED(edit_end) struct edit edit = edit_begin(store, write->object);
    AUTO(nfs_call_free) struct nfs_call *call = edit_call(&edit, NFS_CALL_ONCE);
    struct span data = write->extents[0].data;
    int error;

    if (!call)
        return -ENOMEM;
    nfs_verify_size(call, *end);
    add_write(call, *end, data);
    error = run_write(call, &edit, settings);
    if (error != NFS_CONFLICT)
        return error;
    /* A file that grew by just our bytes during a restart has them. Writing again makes sure. */
    if (nfs_call_repeated(call) && edit.before.stat.st_size - *end == (off_t)data.size) {
        struct store_write again = *write;

        again.extents[0].offset = *end;
        return write_extents(store, &again, settings);
    }
    edit.after = edit.before;
    *end = edit.before.stat.st_size;
    return error;
}

/* NFS has no append. Checking the size in the same call leaves other clients only a brief gap. */
static int append(struct store *store, const struct store_write *write,
                  const struct settings *settings)
{
    struct store_attr cached;

    cache_attr(plain_of(store), plain_object_of(write->object), &cached);
    for (unsigned i = 0; i < APPEND_TRIES_MAX; i++) {
        int error = try_append(store, write, settings, &cached.stat.st_size);

        if (error != NFS_CONFLICT)
            return error;
    }
    return -EIO;
}

int plain_write(struct store *store, struct store_write *write)
{
    struct settings settings = settings_of(&write->change, write->extent_count);
    int error;

    await_turn(plain_of(store), write);
    error = (write->append ? append : write_extents)(store, write, &settings);
    error = salvage(store, write->object, settings, error);
    end_turn(plain_of(store), write);
    return error;
}

static int settle_writes(struct plain *plain, struct plain_object *object,
                         const struct nfs_call *commit, uint64_t covered)
{
    WITH_LOCK(&plain->lock);

    check_verifier(object, commit);
    object->committed = MAX(object->committed, covered);
    if (!object->writes_lost)
        return 0;
    object->writes_lost = false;
    log_error("the server restarted before it had saved writes to inode %ju; write the file again",
              (uintmax_t)object->attr.stat.st_ino);
    return -EIO;
}

int plain_sync(struct store *store, struct store_object *object)
{
    AUTO(nfs_call_free) struct nfs_call *call = plain_call(store, object, 0);
    struct plain *plain = plain_of(store);
    struct plain_object *file = plain_object_of(object);
    uint64_t covered;
    bool is_file;

    pthread_mutex_lock(&plain->lock);
    covered = file->writes;
    is_file = S_ISREG(file->attr.stat.st_mode);
    pthread_mutex_unlock(&plain->lock);
    /* NFS has nothing to commit but file data. */
    if (!is_file)
        return 0;
    if (!call)
        return -ENOMEM;
    nfs_commit(call);
    TRY(nfs_call_run(call));
    return settle_writes(plain, file, call, covered);
}

int plain_fallocate(struct store *store, struct store_object *object, int mode, uint64_t offset,
                    uint64_t length)
{
    SCOPED(edit_end) struct edit edit = edit_begin(store, object);
    AUTO(nfs_call_free) struct nfs_call *call = edit_call(&edit, 0);

    if (!call)
        return -ENOMEM;
    if (mode & FALLOC_FL_PUNCH_HOLE)
        nfs_deallocate(call, offset, length);
    else if (!mode)
        nfs_allocate(call, offset, length);
    else
        return -EOPNOTSUPP; /* ALLOCATE always extends the file */
    return run_edit(call, &edit, &(struct settings){0});
}

int plain_seek(struct store *store, struct store_object *object, int whence, uint64_t offset,
               uint64_t *out)
{
    AUTO(nfs_open_free) struct nfs_open *open = nfs_open_new(store->client, R_OK);
    AUTO(nfs_call_free) struct nfs_call *call = plain_call(store, object, 0);

    if (!open || !call)
        return -ENOMEM;
    nfs_open_current(call, open, &plain_object_of(object)->fh);
    nfs_seek(call, offset, whence == SEEK_HOLE, out);
    TRY(nfs_call_run(call));
    if (whence == SEEK_DATA && nfs_call_at_eof(call))
        return -ENXIO;
    return *out >= offset && *out <= INT64_MAX ? 0 : -EIO;
}

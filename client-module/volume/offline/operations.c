#include "client-module/volume/offline/operations.h"

#include "client-module/volume/behind/backlog.h"
#include "client-module/volume/offline/attempt.h"
#include "client-module/volume/offline/local.h"
#include "client-module/volume/operations.h"
#include "common/files.h"

#include <fcntl.h>
#include <sys/param.h>

static bool reaches(struct object *object, enum pin_reach least)
{
    enum pin_reach reach = pins_reach(object, NULL);

    if (reach == PIN_UNKNOWN && !attempt_current()) {
        offline_recover_path(object);
        reach = pins_reach(object, NULL);
    }
    return reach >= least && !object->volume->hides_backlog;
}

static struct attempt reading(struct store_object *base, enum pin_reach least)
{
    struct object *object = object_of(base);

    return (struct attempt){object->volume, object->is_orphan || reaches(object, least),
                            .is_local = object->is_orphan};
}

static struct attempt on(struct store_object *object)
{
    return reading(object, PIN_WITHIN);
}

/* Whoever takes the lock next must find all that was done under it. */
static struct attempt changing(struct store_object *object)
{
    struct attempt attempt = on(object);

    attempt.is_pinned &= attempt.is_local || !object_of(object)->locking_opens;
    return attempt;
}

static struct attempt changing_both(struct store_object *one, struct store_object *other)
{
    return (struct attempt){object_of(one)->volume,
                            .is_pinned = on(one).is_pinned && on(other).is_pinned};
}

static bool starts_offline(struct attempt attempt)
{
    return attempt.is_pinned && (attempt.is_local || offline_is_due(attempt.volume));
}

static int done(int result)
{
    return MIN(result, 0);
}

static int on_getattr(struct store *store, struct store_object *object, enum store_age age,
                      struct store_attr *out)
{
    return ATTEMPT(reading(object, PIN_ON_THE_WAY), volume_getattr(store, object, age, out));
}

static int on_access(struct store *store, struct store_object *object, int wanted)
{
    return ATTEMPT(reading(object, PIN_ON_THE_WAY), volume_access(store, object, wanted));
}

static int on_readlink(struct store *store, struct store_object *object, char **out)
{
    return ATTEMPT(on(object), volume_readlink(store, object, out));
}

static int on_getxattr(struct store *store, struct store_object *object, enum store_age age,
                       const char *name, uint8_t **out, size_t *size)
{
    return ATTEMPT(reading(object, PIN_ON_THE_WAY),
                   volume_getxattr(store, object, age, name, out, size));
}

/* Programs look for such names as .git in every directory above their own. */
static int look_up_beside(struct store *store, struct store_object *directory, const char *name,
                          enum store_age age, struct store_found *out)
{
    const int result = volume_lookup(store, directory, name, age, out);

    if (!offline_is_on() || (result == -ENOENT && !volume_of(store)->lacks_drafts))
        return result;
    if (result == 0)
        object_release(object_of(TAKE(out->object)));
    return OFFLINE_MISS;
}

static int on_lookup(struct store *store, struct store_object *directory, const char *name,
                     enum store_age age, struct store_found *out)
{
    struct attempt attempt = reading(directory, PIN_ON_THE_WAY);

    attempt.may_miss = attempt.is_pinned && pins_reach(object_of(directory), name) == PIN_OUTSIDE;
    return ATTEMPT(attempt, (attempt.may_miss ? look_up_beside : volume_lookup)(store, directory,
                                                                                name, age, out));
}

/* A second try must not repeat what the first has added. */
static int list_anew(struct store *store, struct store_object *directory, uint64_t cookie,
                     struct store_listing *out, size_t count)
{
    while (out->count > count)
        free(out->entries[--out->count].name);
    return volume_list(store, directory, cookie, out);
}

static int on_list(struct store *store, struct store_object *directory, uint64_t cookie,
                   struct store_listing *out)
{
    const size_t count = out->count;

    return ATTEMPT(on(directory), list_anew(store, directory, cookie, out, count));
}

static void on_preload(struct store *store, struct store_object *directory,
                       const struct store_entry *entries, size_t count)
{
    const struct attempt attempt = on(directory);
    NFS_PATIENCE(attempt.is_pinned ? NFS_UNTIL_AWAY : nfs_patience_now());

    if (!offline_is_on() && !starts_offline(attempt))
        volume_preload(store, directory, entries, count);
}

static int on_read(struct store *store, struct store_object *object, uint64_t offset, size_t size,
                   uint8_t *out, size_t *got)
{
    return ATTEMPT(on(object), volume_read(store, object, offset, size, out, got));
}

static int on_seek(struct store *store, struct store_object *object, int whence, uint64_t offset,
                   uint64_t *out)
{
    return ATTEMPT(on(object), volume_seek(store, object, whence, offset, out));
}

static int on_open(struct store *store, struct store_object *object, struct store_open *open,
                   bool will_read)
{
    return ATTEMPT(on(object), offline_is_on() ? offline_open(object_of(object), open)
                                               : volume_open_file(store, object, open, will_read));
}

static int on_change(struct store *store, struct store_object *object,
                     const struct store_change *change)
{
    return done(ATTEMPT(changing(object), volume_change(store, object, change)));
}

static int on_write(struct store *store, struct update *update, struct store_write *write)
{
    return done(ATTEMPT(changing(write->object), volume_write(store, update, write)));
}

static int on_sync(struct store *store, struct store_object *object)
{
    return ATTEMPT(changing(object),
                   offline_is_on() ? backlog_sync(volume_of(store)) : volume_sync(store, object));
}

/* Every try makes the same object, since the server may have had the first. */
static int on_create(struct store *store, struct store_object *directory, const char *name,
                     const struct store_new *what, struct store_found *out)
{
    const struct attempt attempt = on(directory);
    struct store_new fixed = *what;
    uint8_t id[OBJECT_ID_BYTES];

    if (attempt.is_pinned && !what->id) {
        TRY(random_fill(id, sizeof id));
        fixed.id = id;
    }
    const int result = ATTEMPT(attempt, volume_make(store, directory, name, &fixed, out));

    return result == ATTEMPT_WAS_APPLIED ? -ESTALE : result;
}

static int on_link(struct store *store, struct store_object *object, struct store_object *directory,
                   const char *name)
{
    return done(
        ATTEMPT(changing_both(object, directory), volume_link(store, object, directory, name)));
}

static int on_remove(struct store *store, struct store_object *directory, const char *name,
                     bool is_directory)
{
    return done(ATTEMPT(on(directory), volume_remove(store, directory, name, is_directory)));
}

static int on_rename(struct store *store, struct store_object *from, const char *from_name,
                     struct store_object *to, const char *to_name, bool may_replace)
{
    return done(ATTEMPT(changing_both(from, to),
                        volume_rename(store, from, from_name, to, to_name, may_replace)));
}

/* These three are refused as a file system that lacks them would, so that programs do without. */

static int on_exchange(struct store *store, struct store_object *from, const char *from_name,
                       struct store_object *to, const char *to_name)
{
    return starts_offline(changing_both(from, to))
               ? -EINVAL
               : volume_exchange(store, from, from_name, to, to_name);
}

static int on_keep(struct store *store, struct store_object *file)
{
    return starts_offline(on(file)) ? -EOPNOTSUPP : volume_keep(store, file);
}

static int on_fallocate(struct store *store, struct store_object *object, int mode, uint64_t offset,
                        uint64_t length)
{
    return starts_offline(on(object)) ? -EOPNOTSUPP
                                      : volume_fallocate(store, object, mode, offset, length);
}

static int on_lock_set(struct store_open *open, const struct store_lock *lock)
{
    if (lock->type == F_UNLCK)
        return volume_lock_set(open, lock);
    return ATTEMPT(on(open_object(open)), offline_is_on() ? -ENOLCK : volume_lock_set(open, lock));
}

static int on_lock_keep(struct store_open *open, const struct store_lock *lock,
                        struct store_open **holder)
{
    return ATTEMPT(on(open_object(open)),
                   offline_is_on() ? -EOPNOTSUPP : volume_lock_keep(open, lock, holder));
}

static int on_lock_test(struct store_open *open, struct store_lock *lock)
{
    return ATTEMPT(on(open_object(open)), offline_is_on() ? -ENOLCK : volume_lock_test(open, lock));
}

/* What can be written now is what fits in the spool. */
static int spool_statfs(const struct volume *volume, struct statvfs *out)
{
    return fstatvfs(volume->pins.folder, out) ? -errno : 0;
}

static int on_statfs(struct store *store, struct statvfs *out)
{
    struct volume *volume = volume_of(store);

    if (volume->pins.are_any && nfs_client_is_away(store->client))
        return spool_statfs(volume, out);
    return volume_statfs(store, out);
}

static int on_recheck(struct store *store)
{
    return volume_of(store)->pins.are_any && nfs_client_is_away(store->client)
               ? 0
               : standing_recheck(store);
}

void offline_wrap(struct store_ops *ops)
{
    ops->recheck = on_recheck;
    ops->statfs = on_statfs;
    ops->getattr = on_getattr;
    ops->access = on_access;
    ops->change = on_change;
    ops->readlink = on_readlink;
    ops->getxattr = on_getxattr;
    ops->lookup = on_lookup;
    ops->list = on_list;
    ops->preload = on_preload;
    ops->create = on_create;
    ops->link = on_link;
    ops->remove = on_remove;
    ops->rename = on_rename;
    ops->exchange = on_exchange;
    ops->keep = on_keep;
    ops->open = on_open;
    ops->lock_set = on_lock_set;
    ops->lock_keep = on_lock_keep;
    ops->lock_test = on_lock_test;
    ops->read = on_read;
    ops->write = on_write;
    ops->sync = on_sync;
    ops->fallocate = on_fallocate;
    ops->seek = on_seek;
}

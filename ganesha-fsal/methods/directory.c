/* Reading and changing names. Every change commits a transaction. */
#include "ganesha-fsal/methods/methods.h"
#include "ganesha-fsal/reserved.h"
#include "ganesha-fsal/rights/reach.h"
#include "ganesha-fsal/snapshot/catalog.h"
#include "ganesha-fsal/snapshot/handles.h"
#include "ganesha-fsal/transaction/transaction.h"

/* Clients get their handles here, so this is where a restored export regains its marks. */
static void renew_mark(struct handle *directory, const char *name, struct handle *found)
{
    const char *mark = reserved_mark_for(name);
    int result =
        mark && found->base.type == REGULAR_FILE ? reserved_mark(directory, mark, found) : 0;

    if (result < 0 && result != -ESTALE)
        LogWarn(COMPONENT_FSAL, "cannot mark %s in directory inode %" PRIu64 ": %s", name,
                directory->base.fileid, strerror(-result));
}

/* Notes which volume an entry of the directory lies in. */
static int place(struct handle *directory, struct handle *entry)
{
    struct members *volume = handle_is_export_root(entry) ? NULL : directory->volume;

    if (handle_is_export_root(directory) && !handle_is_export_root(entry))
        TRY(members_of_directory(entry, &volume));
    entry->volume = volume;
    return 0;
}

static bool is_hidden(const struct handle *directory, const char *name)
{
    return reserved_is_hidden(name) ||
           (strcmp(name, HISTORY_NAME) == 0 && !handle_is_export_root(directory));
}

static int find(struct handle *directory, const char *name, struct fsal_attrlist *attrs,
                struct handle **out)
{
    SCOPED(lock_set_release) struct lock_set lock = {0};

    TRY(request_admit());
    if (is_hidden(directory, name))
        return -ENOENT;
    lock_set_share(&lock, handle_key(directory));
    TRY(below_lookup(directory, name, attrs, out));
    if (handle_is_snapshot(*out))
        return -ENOENT;
    renew_mark(directory, name, *out);
    reach_note_lookup(directory, name, *out, attrs ? attrs->owner : (uid_t)-1);
    return 0;
}

static int lookup(struct handle *directory, const char *name, struct fsal_attrlist *attrs,
                  struct handle **out)
{
    AUTO(handle_release) struct handle *found = NULL;

    TRY(find(directory, name, attrs, &found));
    TRY(place(directory, found));
    if (handle_is_export_root(directory) && found->volume)
        TRY(request_enter(found->volume));
    *out = TAKE(found);
    return 0;
}

static fsal_status_t rtp_lookup(struct fsal_obj_handle *directory, const char *name,
                                struct fsal_obj_handle **out, struct fsal_attrlist *attrs)
{
    struct handle *found = NULL;
    *out = NULL;
    if (handle_of(directory)->volume && strncmp(name, SNAPSHOT_ROOT, strlen(SNAPSHOT_ROOT)) == 0)
        return status_of(request_admit()
                             ?: past_handle_of_root(handle_of(directory), name, attrs, out));
    int result = lookup(handle_of(directory), name, attrs, &found);

    *out = found ? &found->base : NULL;
    return status_of(result);
}

struct listing {
    struct level level;
    struct handle *directory;
    fsal_readdir_cb emit;
    void *argument;
};

/* The export's root shows each caller only their own volumes. */
static bool is_listed(struct handle *directory, const char *name, struct handle *entry)
{
    struct request *request;

    if (is_hidden(directory, name) || place(directory, entry) < 0)
        return false;
    return !handle_is_export_root(directory) ||
           (request_current(&request) == 0 &&
            members_check(entry->volume, request->hooked->principal, &(struct membership){0}) == 0);
}

static enum fsal_dir_result pass_entry(const char *name, struct fsal_obj_handle *sub,
                                       struct fsal_attrlist *attrs, void *argument,
                                       fsal_cookie_t cookie)
{
    const struct listing *listing = argument;
    struct lock_set lock = {0};
    AT_LEVEL(listing->level);

    struct handle *entry = handle_new(sub);
    if (!is_listed(listing->directory, name, entry)) {
        handle_release(entry);
        return DIR_CONTINUE;
    }
    /* Waits for whoever may be making this entry. MDCACHE must not be called with the lock. */
    lock_set_share(&lock, handle_key(listing->directory));
    renew_mark(listing->directory, name, entry);
    lock_set_release(&lock);
    return listing->emit(name, &entry->base, attrs, listing->argument, cookie);
}

static fsal_status_t rtp_readdir(struct fsal_obj_handle *directory, fsal_cookie_t *whence,
                                 void *argument, fsal_readdir_cb emit, attrmask_t mask,
                                 bool *at_end)
{
    struct listing listing = {level_current(), handle_of(directory), emit, argument};

    if (request_admit() < 0)
        return status_of(-EACCES);
    return CALL_BELOW(listing.directory, readdir, whence, &listing, pass_entry, mask, at_end);
}

static struct party party_of(struct fsal_obj_handle *object)
{
    return (struct party){.object = handle_hold(handle_of(object))};
}

static fsal_status_t rtp_mkdir(struct fsal_obj_handle *directory, const char *name,
                               struct fsal_attrlist *wanted, struct fsal_obj_handle **out,
                               struct fsal_attrlist *attrs COMPAT_DIRECTORY_ATTRS(parent))
{
    SCOPED(names_release)
    struct name_change change = {
        .kind = NAME_CREATE_DIRECTORY,
        .to = party_of(directory),
        .to_name = name,
        .new_attrs = attrs,
    };

    (void)wanted;
    return status_of(transaction_commit_creation(&change, out));
}

static fsal_status_t rtp_link(struct fsal_obj_handle *object, struct fsal_obj_handle *directory,
                              const char *name COMPAT_DIRECTORY_ATTRS(parent))
{
    if (past_handle_is(directory))
        return status_of(-EROFS);
    SCOPED(names_release)
    struct name_change change = {
        .kind = NAME_LINK,
        .to = party_of(directory),
        .to_name = name,
        .subject = party_of(object),
    };

    return status_of(transaction_commit(&change));
}

static fsal_status_t rtp_unlink(struct fsal_obj_handle *directory, struct fsal_obj_handle *object,
                                const char *name COMPAT_DIRECTORY_ATTRS(parent))
{
    SCOPED(names_release)
    struct name_change change = {
        .kind = NAME_REMOVE,
        .from = party_of(directory),
        .from_name = name,
        .victim = party_of(object),
    };

    return status_of(transaction_commit(&change));
}

static fsal_status_t rtp_rename(struct fsal_obj_handle *object, struct fsal_obj_handle *from,
                                const char *from_name, struct fsal_obj_handle *to,
                                const char *to_name COMPAT_DIRECTORY_ATTRS(from)
                                    COMPAT_DIRECTORY_ATTRS(to))
{
    if (past_handle_is(from) || past_handle_is(to))
        return status_of(-EROFS);
    SCOPED(names_release)
    struct name_change change = {
        .kind = NAME_RENAME,
        .from = party_of(from),
        .from_name = from_name,
        .to = party_of(to),
        .to_name = to_name,
        .subject = party_of(object),
    };

    return status_of(transaction_commit(&change));
}

/* Links and special files are stored as regular files. Ganesha's defaults would log each try. */
static fsal_status_t rtp_symlink(struct fsal_obj_handle *directory, const char *name,
                                 const char *target, struct fsal_attrlist *wanted,
                                 struct fsal_obj_handle **out,
                                 struct fsal_attrlist *attrs COMPAT_DIRECTORY_ATTRS(parent))
{
    (void)directory, (void)name, (void)target, (void)wanted, (void)out, (void)attrs;
    return status_of(-ENOTSUP);
}

static fsal_status_t rtp_mknode(struct fsal_obj_handle *directory, const char *name,
                                object_file_type_t type, struct fsal_attrlist *wanted,
                                struct fsal_obj_handle **out,
                                struct fsal_attrlist *attrs COMPAT_DIRECTORY_ATTRS(parent))
{
    (void)type;
    return rtp_symlink(directory, name, NULL, wanted, out, attrs COMPAT_NO_ATTRS);
}

void methods_add_directory(struct fsal_obj_ops *methods)
{
    methods->lookup = rtp_lookup;
    methods->readdir = rtp_readdir;
    methods->mkdir = rtp_mkdir;
    methods->link = rtp_link;
    methods->unlink = rtp_unlink;
    methods->rename = rtp_rename;
    methods->symlink = rtp_symlink;
    methods->mknode = rtp_mknode;
}

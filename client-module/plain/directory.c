/* Names. A change that a restart made us repeat may find itself done already, which is success. */
#include "client-module/plain/operations.h"
#include "common/clock.h"

#include <sys/param.h>

enum {
    PRELOADS_IN_FLIGHT = 64
};

struct lookup {
    struct nfs_call *call;
    const char *name;
    struct sighting parent, child;
};

static int lookup_prepare(struct store *store, struct store_object *directory, const char *name,
                          struct lookup *lookup)
{
    *lookup = (struct lookup){plain_call(store, directory, 0), .name = name};
    if (!lookup->call)
        return -ENOMEM;
    lookup->parent.asked_ns = lookup->child.asked_ns = clock_now_ns();
    nfs_getattr(lookup->call, &lookup->parent.attr);
    nfs_lookup(lookup->call, name);
    nfs_getfh(lookup->call, &lookup->child.fh);
    nfs_getattr(lookup->call, &lookup->child.attr);
    return 0;
}

static int present(struct plain *plain, const struct sighting *seen, struct store_found *out)
{
    struct plain_object *object = cache_object(plain, seen);

    if (!object)
        return -ENOMEM;
    out->object = &object->base;
    out->name_expires_ns = seen->asked_ns + plain->settings.actimeo_ns;
    cache_attr(plain, object, &out->attr);
    return 0;
}

static int lookup_finish(struct plain *plain, struct plain_object *directory, struct lookup *lookup,
                         struct store_found *out)
{
    AUTO(nfs_call_free) struct nfs_call *call = lookup->call;
    int64_t asked_ns = lookup->child.asked_ns;
    int error = nfs_call_wait(call);

    if (error && error != -ENOENT)
        return error;
    if (lookup->parent.attr.stat.st_mode)
        cache_observe(plain, directory, &lookup->parent);
    *out = (struct store_found){.name_expires_ns = asked_ns + plain->settings.actimeo_ns};
    if (!error)
        TRY(present(plain, &lookup->child, out));
    cache_observe_name(plain, directory, lookup->name, plain_object_of(out->object), asked_ns);
    return error;
}

int plain_lookup(struct store *store, struct store_object *directory, const char *name,
                 enum store_age age, struct store_found *out)
{
    int error = cache_lookup(plain_of(store), plain_object_of(directory), name, age, out);
    struct lookup lookup;

    if (error != -EWOULDBLOCK || age == STORE_AGE_CACHED)
        return error;
    TRY(lookup_prepare(store, directory, name, &lookup));
    return lookup_finish(plain_of(store), plain_object_of(directory), &lookup, out);
}

static void preload_group(struct store *store, struct store_object *directory,
                          const struct store_entry *entries, size_t count)
{
    struct lookup lookups[PRELOADS_IN_FLIGHT];
    struct store_found found;
    size_t sent = 0;

    for (size_t i = 0; i < count; i++) {
        int error = plain_lookup(store, directory, entries[i].name, STORE_AGE_CACHED, &found);

        if (!error)
            cache_release(store, found.object);
        if (error == -EWOULDBLOCK &&
            lookup_prepare(store, directory, entries[i].name, &lookups[sent]) == 0)
            nfs_call_send(lookups[sent++].call);
    }
    for (size_t i = 0; i < sent; i++)
        if (lookup_finish(plain_of(store), plain_object_of(directory), &lookups[i], &found) == 0)
            cache_release(store, found.object);
}

/* There is work to do only where the listing that brought these entries has aged. */
void plain_preload(struct store *store, struct store_object *directory,
                   const struct store_entry *entries, size_t count)
{
    if (!plain_of(store)->settings.actimeo_ns)
        return;
    for (size_t done = 0; done < count; done += PRELOADS_IN_FLIGHT)
        preload_group(store, directory, entries + done, MIN(count - done, PRELOADS_IN_FLIGHT));
}

static int take_entry(struct plain *plain, struct plain_object *directory,
                      struct nfs_entries *entries, int64_t asked_ns, struct store_listing *out)
{
    struct plain_object *object;
    struct nfs_entry entry;

    TRY(nfs_entries_next(entries, &entry));
    if (entry.cookie > INT64_MAX)
        return -EOVERFLOW;
    object = cache_object(plain, &(struct sighting){asked_ns, entry.fh, entry.attr});
    if (!object)
        return -ENOMEM;
    cache_observe_name(plain, directory, entry.name, object, asked_ns);
    cache_release(&plain->base, &object->base);
    return store_listing_add(out, entry.cookie, entry.attr.stat.st_ino,
                             entry.attr.stat.st_mode & S_IFMT, entry.name);
}

int plain_list(struct store *store, struct store_object *directory, uint64_t cookie,
               struct store_listing *out)
{
    AUTO(nfs_call_free) struct nfs_call *call = plain_call(store, directory, 0);
    struct sighting seen = {.asked_ns = clock_now_ns()};
    struct nfs_entries entries;

    if (!call)
        return -ENOMEM;
    nfs_readdir(call, cookie, &entries);
    nfs_getattr(call, &seen.attr);
    TRY(nfs_call_run(call));
    cache_observe(plain_of(store), plain_object_of(directory), &seen);
    for (size_t i = 0; i < entries.count; i++)
        TRY(take_entry(plain_of(store), plain_object_of(directory), &entries, seen.asked_ns, out));
    out->at_end = entries.at_end;
    return 0;
}

static void add_creation(struct nfs_call *call, const char *name, const struct store_new *what,
                         struct nfs_fh *fh)
{
    bool is_file = S_ISREG(what->type);

    if (is_file)
        nfs_create(call, name, what->initial.mode, nfs_open_of(what->open));
    else
        nfs_mknod(call, name, what->type | what->initial.mode, what->rdev, what->target);
    if (is_file && what->open)
        nfs_open_getfh(call, nfs_open_of(what->open), fh);
    else
        nfs_getfh(call, fh);
    if (is_file && !what->open)
        nfs_close_current(call);
}

static int adopt(struct store *store, struct store_object *directory, const char *name,
                 const struct store_new *what, struct store_found *out)
{
    int error = 0;

    TRY(plain_lookup(store, directory, name, STORE_AGE_NOW, out));
    if ((out->attr.stat.st_mode & S_IFMT) != what->type ||
        (S_ISREG(what->type) && out->attr.stat.st_size))
        error = -EEXIST;
    else if (what->open)
        error = store->ops->open(store, out->object, what->open, false);
    if (error)
        cache_release(store, out->object);
    return error;
}

/* NFS cannot be asked who we are, but a new object shows it. */
static void note_creation(struct plain *plain, const struct sighting *made, struct store_found *out)
{
    WITH_LOCK(&plain->lock);

    plain->knows_uid = true;
    plain->uid = made->attr.stat.st_uid;
    out->attr.mine = true;
    plain_object_of(out->object)->made_ns = made->asked_ns;
}

static int create(struct store *store, struct store_object *directory, const char *name,
                  const struct store_new *what, struct store_found *out)
{
    AUTO(nfs_call_free) struct nfs_call *call = plain_call(store, directory, NFS_CALL_ONCE);
    SCOPED(edit_end) struct edit edit = edit_begin(store, directory);
    struct sighting made = {.asked_ns = edit.asked_ns};
    int error;

    if (!call)
        return -ENOMEM;
    add_creation(call, name, what, &made.fh);
    nfs_getattr(call, &made.attr);
    nfs_putfh(call, &edit.object->fh);
    nfs_getattr(call, &edit.after);
    error = nfs_call_run(call);
    if (!error)
        error = present(edit.plain, &made, out);
    if (!error) {
        note_creation(edit.plain, &made, out);
        cache_set_name(&edit, name, plain_object_of(out->object));
        return 0;
    }
    cache_forget_name(&edit, name);
    if (error == -EEXIST && nfs_call_repeated(call))
        return adopt(store, directory, name, what, out);
    return error;
}

int plain_create(struct store *store, struct store_object *directory, const char *name,
                 const struct store_new *what, struct store_found *out)
{
    struct store_change owner = what->initial;

    if (what->initial.xattr_count)
        return -EOPNOTSUPP;
    TRY(create(store, directory, name, what, out));
    /* What another local user makes becomes theirs, if the server lets us give it away. */
    owner.fields = STORE_UID | STORE_GID;
    if (owner.uid != geteuid() && plain_change(store, out->object, &owner) == 0)
        cache_attr(plain_of(store), plain_object_of(out->object), &out->attr);
    return 0;
}

/* decisive counts the operations up to the one that changes the name. The rest may fail. */
static int run_name_change(struct nfs_call *call, unsigned decisive, int if_done_before)
{
    int error = nfs_call_run(call);

    if (nfs_call_succeeded(call) >= decisive)
        return 0;
    return error == if_done_before && nfs_call_repeated(call) ? 0 : error;
}

static int record(const struct edit *directory, const char *name, struct store_object *object,
                  int error)
{
    if (error)
        cache_forget_name(directory, name);
    else
        cache_set_name(directory, name, plain_object_of(object));
    return error;
}

int plain_link(struct store *store, struct store_object *object, struct store_object *directory,
               const char *name)
{
    AUTO(nfs_call_free) struct nfs_call *call = plain_call(store, object, NFS_CALL_ONCE);
    SCOPED(edit_end) struct edit parent = edit_begin(store, directory);
    SCOPED(edit_end) struct edit child = edit_begin(store, object);
    unsigned decisive;

    if (!call)
        return -ENOMEM;
    nfs_getattr(call, &child.before);
    nfs_savefh(call);
    nfs_putfh(call, &parent.object->fh);
    nfs_link(call, name);
    decisive = nfs_call_added(call);
    nfs_getattr(call, &parent.after);
    nfs_restorefh(call);
    nfs_getattr(call, &child.after);
    return record(&parent, name, object, run_name_change(call, decisive, -EEXIST));
}

/* REMOVE takes either kind. The kernel has checked which it is. */
int plain_remove(struct store *store, struct store_object *directory, const char *name,
                 bool is_directory)
{
    AUTO(nfs_call_free) struct nfs_call *call = plain_call(store, directory, NFS_CALL_ONCE);
    SCOPED(edit_end) struct edit edit = edit_begin(store, directory);
    unsigned decisive;

    (void)is_directory;
    if (!call)
        return -ENOMEM;
    nfs_remove(call, name);
    decisive = nfs_call_added(call);
    nfs_getattr(call, &edit.after);
    return record(&edit, name, NULL, run_name_change(call, decisive, -ENOENT));
}

int plain_rename(struct store *store, struct store_object *from, const char *from_name,
                 struct store_object *to, const char *to_name, bool may_replace)
{
    AUTO(nfs_call_free) struct nfs_call *call = plain_call(store, from, NFS_CALL_ONCE);
    SCOPED(edit_end) struct edit source = edit_begin(store, from);
    SCOPED(edit_end) struct edit target = edit_begin(store, to);
    unsigned decisive;
    int error;

    /* NFS cannot promise that. Programs fall back on this error, as with the kernel's client. */
    if (!may_replace)
        return -EINVAL;
    if (!call)
        return -ENOMEM;
    nfs_savefh(call);
    nfs_putfh(call, &target.object->fh);
    nfs_rename(call, from_name, to_name);
    decisive = nfs_call_added(call);
    nfs_getattr(call, &target.after);
    nfs_restorefh(call);
    nfs_getattr(call, &source.after);
    error = run_name_change(call, decisive, -ENOENT);
    cache_forget_name(&target, to_name);
    return record(&source, from_name, NULL, error);
}

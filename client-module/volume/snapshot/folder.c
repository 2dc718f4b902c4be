#include "client-module/volume/snapshot/folder.h"

#include "client-module/published/edition.h"
#include "client-module/volume/snapshot/remote.h"
#include "client-module/volume/snapshot/store.h"
#include "common/clock.h"

#include <sys/param.h>
#include <unistd.h>
#include <utlist.h>

enum {
    FIRST_COOKIE = 3,
    BUSY_MAX = 4, /* snapshots that keep as many headers as the live volume does */
    IDLE_VERSION_BYTES = 64 * 1024,
};

/* One snapshot's store. */
struct opened {
    struct store *store;
    struct opened *prev, *next;
};

struct folder {
    struct store store;
    struct store_object root;
    struct volume *live;
    const char *name;
    bool is_private;

    pthread_mutex_t lock; /* guards the rest; comes before any volume's */
    struct snapshot_list list;
    int64_t listed_ns;
    struct opened *opened; /* the one that was looked up last comes first */
};

static struct folder *folder_of(struct store *store)
{
    return (struct folder *)store;
}

static void free_all(struct opened *list)
{
    for (struct opened *next; list; list = next) {
        next = list->next;
        list->store->ops->free(list->store);
        free(list);
    }
}

static void folder_free(struct store *store)
{
    free_all(folder_of(store)->opened);
    snapshot_list_clear(&folder_of(store)->list);
    free(store);
}

static void do_nothing(struct store *store, struct store_object *object)
{
    (void)store, (void)object;
}

/* While its root is held, a store is not freed. */
static struct store *hold_nth(struct folder *folder, size_t place)
{
    WITH_LOCK(&folder->lock);
    struct opened *each = folder->opened;

    for (; each && place; place--)
        each = each->next;
    if (each)
        STORE_CALL(hold, each->store->root);
    return each ? each->store : NULL;
}

/* No request is in progress, so their order stays. */
static void folder_forget(struct store *store)
{
    struct store *each;

    for (size_t place = 0; (each = hold_nth(folder_of(store), place)); place++) {
        each->ops->forget(each);
        STORE_CALL(release, each->root);
    }
}

void snapshot_folder_doubt(struct store *store)
{
    WITH_LOCK(&folder_of(store)->lock);

    folder_of(store)->listed_ns = 0;
    store->doubt_ns = clock_now_ns();
}

static bool is_listed_since(struct folder *folder, int64_t since_ns)
{
    WITH_LOCK(&folder->lock);

    return folder->listed_ns && folder->listed_ns >= MAX(since_ns, folder->store.doubt_ns);
}

static int refresh(struct folder *folder, int64_t since_ns)
{
    SCOPED(snapshot_list_clear) struct snapshot_list list = {0};
    const int64_t sent_ns = clock_now_ns();

    if (is_listed_since(folder, since_ns))
        return 0;
    TRY(snapshots_fetch(&folder->live->store, &list));
    WITH_LOCK(&folder->lock);
    const struct snapshot_list old = folder->list;

    if (sent_ns > folder->listed_ns) {
        folder->list = list;
        folder->listed_ns = sent_ns;
        list = old;
    }
    return 0;
}

static int folder_getattr(struct store *store, struct store_object *object, enum store_age age,
                          struct store_attr *out)
{
    struct folder *folder = folder_of(store);
    struct store_attr root;

    (void)object;
    TRY(STORE_CALL(getattr, folder->live->store.root, age == STORE_AGE_CACHED ? age : STORE_AGE_ANY,
                   &root));
    *out = (struct store_attr){root.stat, .expires_ns = clock_now_ns() + folder->live->actimeo_ns};
    out->stat.st_mode = S_IFDIR | (folder->is_private ? 0500 : 0555);
    if (folder->is_private) {
        out->stat.st_uid = geteuid();
        out->stat.st_gid = getegid();
        out->mine = true;
    }
    out->stat.st_ino = SNAPSHOT_FOLDER_INODE;
    out->stat.st_nlink = 1; /* which tells find that it does not count its subdirectories */
    return 0;
}

static int folder_access(struct store *store, struct store_object *object, int wanted)
{
    (void)store, (void)object, (void)wanted;
    return 0;
}

static int folder_readlink(struct store *store, struct store_object *object, char **out)
{
    (void)store, (void)object, (void)out;
    return -EINVAL;
}

static int folder_getxattr(struct store *store, struct store_object *object, enum store_age age,
                           const char *name, uint8_t **out, size_t *size)
{
    (void)store, (void)object, (void)age;
    *out = NULL;
    *size = 0;
    return name ? -ENODATA : 0;
}

static int folder_sync(struct store *store, struct store_object *object)
{
    return folder_access(store, object, 0);
}

static bool exists(struct folder *folder)
{
    const struct history_summary summary = snapshots_summary(&folder->live->store);

    return summary.count || summary.schedule.count || summary.is_damaged;
}

static int find_self(struct folder *folder, enum store_age age, struct store_found *out)
{
    uint8_t bytes[SNAPSHOT_VALUE_BYTES_MAX];
    struct writer value = writer_of(bytes, sizeof bytes);

    if (!exists(folder) && age != STORE_AGE_ANY)
        TRY(snapshots_get(&folder->live->store, KEY_HISTORY, &value));
    if (!exists(folder))
        return -ENOENT;
    TRY(folder_getattr(&folder->store, NULL, age, &out->attr));
    out->object = &folder->root;
    out->name_expires_ns = out->attr.expires_ns;
    return 0;
}

static int find_listed(struct folder *folder, const char *name, int64_t since_ns,
                       struct snapshot *out)
{
    TRY(refresh(folder, since_ns));
    WITH_LOCK(&folder->lock);
    const struct snapshot *found = snapshot_list_find(&folder->list, name);

    if (!found || found->is_foreign)
        return -ENOENT;
    *out = *found;
    return 0;
}

/* Needs the lock. It takes those that nobody uses off the list, and gives them to be freed. */
static struct opened *tidy(struct folder *folder)
{
    struct opened *unused = NULL;
    size_t place = 0;

    for (struct opened *each = folder->opened, *next; each; each = next, place++) {
        struct volume *volume = volume_of(each->store);

        next = each->next;
        volume_limit_versions(volume, place < BUSY_MAX ? folder->live->version_limit_bytes
                                                       : IDLE_VERSION_BYTES);
        if (place >= BUSY_MAX && volume_is_unused(volume)) {
            DL_DELETE(folder->opened, each);
            LL_PREPEND(unused, each);
        }
    }
    return unused;
}

/* Gives a reference to the root of the snapshot's store, or NULL. It may take over *fresh. */
static struct store_object *use(struct folder *folder, int64_t number, struct opened **fresh)
{
    struct opened *found;

    pthread_mutex_lock(&folder->lock);
    for (found = folder->opened; found && volume_of(found->store)->snapshot->number != number;)
        found = found->next;
    if (found)
        DL_DELETE(folder->opened, found);
    found = found ?: TAKE(*fresh);
    struct store_object *root = found ? found->store->root : NULL;

    if (found) {
        DL_PREPEND(folder->opened, found);
        STORE_CALL(hold, root);
    }
    struct opened *unused = tidy(folder);

    pthread_mutex_unlock(&folder->lock);
    free_all(unused);
    return root;
}

static struct edition *hold_last_edition(struct folder *folder)
{
    WITH_LOCK(&folder->lock);
    struct edition *edition =
        folder->opened ? volume_of(folder->opened->store)->snapshot->edition : NULL;

    return edition ? edition_hold(edition) : NULL;
}

static int open_snapshot(struct folder *folder, const struct snapshot *snapshot,
                         struct store_object **out)
{
    *out = use(folder, snapshot->number, &(struct opened *){NULL});
    if (*out)
        return 0;
    AUTO(edition_release) struct edition *like = hold_last_edition(folder);
    struct opened *fresh = calloc(1, sizeof *fresh);
    const int result =
        fresh ? shown_snapshot_open(
                    (struct snapshot_opening){&folder->live->store, snapshot, folder->name, like},
                    &fresh->store)
              : -ENOMEM;

    if (result < 0) {
        free(fresh);
        return result;
    }
    *out = use(folder, snapshot->number, &fresh);
    free_all(fresh); /* if another thread was first */
    return 0;
}

static int folder_lookup(struct store *store, struct store_object *directory, const char *name,
                         enum store_age age, struct store_found *out)
{
    struct folder *folder = folder_of(store);
    const int64_t start_ns = clock_now_ns();
    struct snapshot snapshot;

    (void)directory;
    *out = (struct store_found){0};
    if (strcmp(name, ".") == 0)
        return find_self(folder, age, out);
    if (age == STORE_AGE_CACHED) /* so that a mere listing opens none */
        return -EWOULDBLOCK;
    if (!snapshot_name_is_valid(name))
        return -ENOENT;
    int result = find_listed(folder, name, volume_since(folder->live, age), &snapshot);

    TRY(result == -ENOENT ? find_listed(folder, name, start_ns, &snapshot) : result);
    TRY(open_snapshot(folder, &snapshot, &out->object));
    result =
        standing_follow(out->object->store) ?: STORE_CALL(getattr, out->object, age, &out->attr);
    /* Where asking costs next to nothing, one that is deleted is gone at once. */
    out->name_expires_ns = volume_is_near(folder->live) ? 0 : out->attr.expires_ns;
    if (result < 0)
        STORE_CALL(release, out->object);
    return result == -ESTALE ? -ENOENT : result;
}

static int folder_list(struct store *store, struct store_object *directory, uint64_t cookie,
                       struct store_listing *out)
{
    struct folder *folder = folder_of(store);

    (void)directory;
    TRY(refresh(folder, cookie ? INT64_MIN : clock_now_ns()));
    WITH_LOCK(&folder->lock);

    for (const struct snapshot *each = folder->list.items;
         each < folder->list.items + folder->list.count; each++) {
        const uint64_t own = MIN((uint64_t)each->number + FIRST_COOKIE, INT64_MAX);

        if (own > cookie && !each->is_foreign)
            TRY(store_listing_add(out, own, own, S_IFDIR, each->name));
    }
    out->at_end = true;
    return 0;
}

static void folder_preload(struct store *store, struct store_object *directory,
                           const struct store_entry *entries, size_t count)
{
    (void)store, (void)directory, (void)entries, (void)count;
}

int snapshot_folder_new(struct store *live, const char *name, bool is_private, struct store **out)
{
    static const struct store_ops ops = {
        .free = folder_free,
        .hold = do_nothing,
        .release = do_nothing,
        .forget = folder_forget,
        .getattr = folder_getattr,
        .access = folder_access,
        .readlink = folder_readlink,
        .getxattr = folder_getxattr,
        .lookup = folder_lookup,
        .list = folder_list,
        .preload = folder_preload,
        .sync = folder_sync,
    };
    struct folder *folder = malloc(sizeof *folder);

    if (!folder)
        return -ENOMEM;
    *folder = (struct folder){
        .store = {&ops, live->client, &folder->root, .is_read_only = true},
        .root = {&folder->store, .queue = UPDATE_QUEUE_INIT},
        .live = volume_of(live),
        .name = name,
        .is_private = is_private,
        .lock = PTHREAD_MUTEX_INITIALIZER,
    };
    *out = &folder->store;
    return 0;
}

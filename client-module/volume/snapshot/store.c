#include "client-module/volume/snapshot/store.h"

#include "client-module/published/edition.h"
#include "client-module/published/published.h"
#include "client-module/source/server.h"
#include "client-module/volume/operations.h"
#include "client-module/volume/volume.h"
#include "common/clock.h"
#include "common/text.h"

#include <fcntl.h>

/* Nobody can take an owner's rights away, but by shutting a folder of theirs above. */
#define OWN_TERM_NS (LEASE_TERM_MS_MAX * NS_PER_MS)

int shown_snapshot_judge(const struct shown_snapshot *snapshot, const struct version *version)
{
    const struct ledger_entry seen = freshness_entry(version);
    struct published_entry published;

    if (!snapshot->edition)
        return 0;
    TRY(edition_find(snapshot->edition, version->object_id, &published) < 0 ? -EIO : 0);
    if (memcmp(published.digest, version->digest, sizeof published.digest) == 0)
        return 0;
    return freshness_judge_published(&published, &seen) == VERDICT_SOUND &&
                   freshness_judge_head(&snapshot->edition->index, version->head) == VERDICT_SOUND
               ? 0
               : VERDICT_DAMAGED;
}

bool shown_snapshot_allows(const struct object *object, uint8_t rights)
{
    const struct volume *volume = object->volume;
    const int64_t age_ns = clock_now_ns() - object->confirmed_ns;

    if (object->confirmed_ns < volume->store.doubt_ns)
        return false;
    if (rights == LEASE_HELD)
        return object->mine && volume->actimeo_ns && age_ns < OWN_TERM_NS;
    if (rights != LEASE_MAY_READ || !(object->lease.rights & LEASE_MAY_READ))
        return false;
    return object->mine ? volume->actimeo_ns && age_ns < OWN_TERM_NS
                        : age_ns < volume->actimeo_ns && !volume_is_near(volume);
}

static void snapshot_free(struct store *store)
{
    AUTO_FREE struct shown_snapshot *snapshot = volume_of(store)->snapshot;

    snapshot->volume_ops->free(store);
    if (snapshot->edition)
        edition_release(snapshot->edition);
}
DEFINE_AUTO(struct store, snapshot_free)

/* The kernel has checked the bits for executing. */
static int snapshot_access(struct store *store, struct store_object *object, int wanted)
{
    (void)store;
    return wanted & R_OK || object_of(object)->is_directory
               ? guard_ask(object_of(object), &(bool){0})
               : 0;
}

static bool was_readable(struct object *object)
{
    WITH_LOCK(&object->volume->lock);

    return object->mine || (object->lease.rights & LEASE_MAY_READ);
}

/* Its entries may be in the cache from before it was shut. */
static int snapshot_list(struct store *store, struct store_object *directory, uint64_t cookie,
                         struct store_listing *out)
{
    TRY(volume_of(store)->snapshot->volume_ops->list(store, directory, cookie, out));
    return cookie || was_readable(object_of(directory)) ? 0
                                                        : snapshot_access(store, directory, R_OK);
}

static int snapshot_sync(struct store *store, struct store_object *object)
{
    (void)store, (void)object;
    return 0;
}

/* Nobody can have a file open for writing, so no lock is in the way of another. */
static int grant_lock(struct store_open *open, const struct store_lock *lock)
{
    (void)open, (void)lock;
    return 0;
}

static int find_no_lock(struct store_open *open, struct store_lock *lock)
{
    (void)open;
    lock->type = F_UNLCK;
    return 0;
}

static struct store_ops ops;

static void make_ops(const struct store_ops *live)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    WITH_LOCK(&lock);

    if (ops.free)
        return;
    ops = (struct store_ops){
        .free = snapshot_free,
        .hold = live->hold,
        .release = live->release,
        .stand_in = live->stand_in,
        .forget = live->forget,
        .connection = live->connection,
        .pace = live->pace,
        .getattr = live->getattr,
        .access = snapshot_access,
        .readlink = live->readlink,
        .getxattr = live->getxattr,
        .lookup = live->lookup,
        .list = snapshot_list,
        .preload = live->preload,
        .open_new = live->open_new,
        .open_free = live->open_free,
        .open = live->open,
        .lock_set = grant_lock,
        .lock_test = find_no_lock,
        .lock_held = live->lock_held,
        .lock_lost = live->lock_lost,
        .read = live->read,
        .sync = snapshot_sync,
        .seek = live->seek,
    };
}

static int store_new(const struct snapshot_opening *opening, struct store **out)
{
    struct volume *live = volume_of(opening->live);
    AUTO_FREE struct shown_snapshot *snapshot = malloc(sizeof *snapshot);

    if (!snapshot)
        return -ENOMEM;
    *snapshot =
        (struct shown_snapshot){opening->snapshot->number, .live = live,
                                .folder_name = opening->folder_name, .volume_ops = live->store.ops};
    memcpy(snapshot->name, opening->snapshot->name, sizeof snapshot->name);
    TRY(volume_new(live->store.client, live->keyring,
                   &(struct store_settings){.actimeo_ns = live->actimeo_ns}, out));
    struct volume *volume = volume_of(*out);

    make_ops(live->store.ops);
    volume->snapshot = TAKE(snapshot);
    volume->store.ops = &ops;
    volume->store.is_read_only = true;
    volume->store.is_temporary = opening->snapshot->kind == SNAPSHOT_TEMPORARY;
    volume->slow_calls = live->slow_calls;
    volume->version_limit_bytes = live->version_limit_bytes;
    /* What is cached lies under the entry that authenticates it, so it serves every snapshot. */
    volume->env.cache = &live->cache;
    memcpy(volume->principal, live->principal, sizeof volume->principal);
    return standing_follow(*out);
}

static int open_root(struct store *store, const struct edition *like)
{
    struct shown_snapshot *snapshot = volume_of(store)->snapshot;
    AUTO(nfs_call_free) struct nfs_call *call = nfs_call_new(store->client, 0);
    struct nfs_fh fh = object_handle(object_of(snapshot->live->store.root));
    char name[sizeof SNAPSHOT_ROOT + SNAPSHOT_DIGITS];
    const int64_t sent_ns = clock_now_ns();
    struct span header = {0};

    if (!call)
        return -ENOMEM;
    TRY(text_format(name, sizeof name, SNAPSHOT_ROOT "%s", snapshot_spell(snapshot->number).text));
    nfs_putfh(call, &fh);
    nfs_lookup(call, name);
    nfs_getfh(call, &fh);
    nfs_getxattr(call, KEY_HEADER, &header);
    nfs_call_send(call);
    const int read =
        snapshot->live->published
            ? published_read_snapshot(snapshot->live->published, name, like, &snapshot->edition)
            : 0;
    const int result = nfs_call_wait(call);

    TRY(result == -ENOENT || result == -ESTALE ? -ENOENT
        : result == -ENODATA                   ? 0
                                               : server_result(result));
    if (read == VERDICT_DAMAGED) {
        volume_alarm(
            volume_of(store), ALARM_DAMAGE, "/", snapshot->name,
            "its published ledger is damaged; to read it all the same, mount with -o noledger");
        return STORE_DAMAGED;
    }
    TRY(server_result(read));
    const int adopted = volume_adopt_root(store, header, &fh, sent_ns);

    if (!verdict_is_refusal(adopted))
        return adopted;
    volume_alarm(volume_of(store), ALARM_DAMAGE, "/", snapshot->name,
                 "its header is damaged or was changed on the server; use another snapshot");
    return STORE_DAMAGED;
}

int shown_snapshot_open(struct snapshot_opening opening, struct store **out)
{
    AUTO(snapshot_free) struct store *store = NULL;

    TRY(store_new(&opening, &store));
    TRY(open_root(store, opening.like));
    *out = TAKE(store);
    return 0;
}

#include "client-module/volume/volume.h"

#include "client-module/store/nfs/connection.h"
#include "client-module/volume/behind/backlog.h"
#include "client-module/volume/behind/behind.h"
#include "client-module/volume/behind/mounted.h"
#include "client-module/volume/cached/supply.h"
#include "client-module/volume/lease/reports.h"
#include "client-module/volume/ledger_check.h"
#include "client-module/volume/operations.h"
#include "client-module/volume/pace.h"
#include "client-module/volume/prefetch/prefetch.h"
#include "client-module/volume/seal_check.h"
#include "client-module/volume/snapshot/remote.h"
#include "client-module/volume/update/txn.h"
#include "client-module/volume/update/vacated.h"
#include "common/clock.h"
#include "common/files.h"
#include "common/text.h"
#include "format/charge.h"
#include "keymgmt/record.h"

#include <limits.h>
#include <sys/param.h>

/* What is unwritten then goes to the spool, so there is no reason to wait out a silence. */
#define SILENCE_TO_LEAVE_NS (3 * NS_PER_S)

enum {
    REPLAY_CACHE_BYTES = 64 * 1024 * 1024,
    TREE_SHARE = 120, /* the tree takes a 128th, and the server's own index a little more */
    MARGIN_BLOCKS = 64,
    QUOTA_MARGIN_BLOCKS = 4, /* a quota is exact, so this is only a new file and its name */
};

static void volume_free(struct store *store)
{
    struct volume *volume = volume_of(store);

    if (volume->prefetch)
        prefetch_free(volume->prefetch);
    mounted_stop(store);
    vacated_clear(volume);
    if (store->root)
        object_release(object_of(store->root));
    volume_forget_objects(volume);
    cache_clear(&volume->cache);
    free(volume->standing.adoptions);
    free(volume);
}
DEFINE_AUTO(struct store, volume_free)

static void volume_hold(struct store *store, struct store_object *object)
{
    (void)store;
    object_hold(object_of(object));
}

static void volume_release(struct store *store, struct store_object *object)
{
    (void)store;
    object_release(object_of(object));
}

/* What a write proposes is the version that it has sealed. */
static void hold_proposal(void *version)
{
    version_hold(version);
}

static void release_proposal(void *version)
{
    version_release(version);
}

static struct store_object *volume_stand_in(struct store *store, bool is_directory)
{
    struct object *object = object_stand_in(volume_of(store), is_directory);

    return object ? &object->base : NULL;
}

static void volume_forget(struct store *store)
{
    struct volume *volume = volume_of(store);

    backlog_shelve(volume);
    pins_wipe(volume);
    vacated_clear(volume);
    /* Before the wait too, since a walker can be stuck in an outage. */
    volume_forget_objects(volume);
    cache_clear(&volume->cache);
    prefetch_rest(volume->prefetch);
    volume_forget_objects(volume);
    cache_clear(&volume->cache);
}

static void volume_stop_waiting(struct store *store)
{
    behind_note_leaving(volume_of(store));
    connection_stop_waiting(store);
    if (volume_of(store)->behind)
        nfs_client_give_up_if_silent(store->client, SILENCE_TO_LEAVE_NS);
}

static int volume_drain(struct store *store)
{
    return backlog_drain(volume_of(store));
}

/* How many of a file's blocks fit in so many of the server's, beside its tree and its header. */
static fsblkcnt_t room_in(fsblkcnt_t stored, fsblkcnt_t margin)
{
    const fsblkcnt_t overhead = stored / TREE_SHARE + margin;

    return stored - MIN(stored, overhead);
}

/* The size and what is used are the quota's. What is available depends on the disk too. */
static void show_quota(const struct room *room, struct statvfs *out)
{
    const fsfilcnt_t files = room->free_bytes / CHARGE_INODE_BYTES;

    out->f_blocks = room->quota_bytes / BLOCK_BYTES;
    out->f_bfree = room->free_bytes / BLOCK_BYTES;
    out->f_bavail = MIN(out->f_bavail, room_in(out->f_bfree, QUOTA_MARGIN_BLOCKS));
    /* Some file systems have no number of inodes, and CephFS none of free ones. */
    out->f_favail = out->f_ffree = out->f_favail ? MIN(out->f_favail, files) : files;
    out->f_files = room->files + out->f_ffree;
}

int volume_statfs(struct store *store, struct statvfs *out)
{
    AUTO(nfs_call_free) struct nfs_call *call = nfs_call_new(store->client, 0);
    struct nfs_fh fh = object_handle(object_of(store->root));
    struct span quota = {0};
    struct room room;

    if (!call)
        return -ENOMEM;
    nfs_putfh(call, &fh);
    nfs_statfs(call, out);
    nfs_getxattr(call, KEY_ROOM, &quota);
    TRY(nfs_call_run(call));
    out->f_blocks = room_in(out->f_blocks, MARGIN_BLOCKS);
    out->f_bfree = room_in(out->f_bfree, MARGIN_BLOCKS);
    out->f_bavail = room_in(out->f_bavail, MARGIN_BLOCKS);
    if (room_decode(quota, &room) == 0)
        show_quota(&room, out);
    out->f_namemax = NAME_MAX;
    return 0;
}

static const struct store_ops volume_ops = {
    .free = volume_free,
    .hold = volume_hold,
    .release = volume_release,
    .stand_in = volume_stand_in,
    .forget = volume_forget,
    .connection = connection_state,
    .pace = volume_pace,
    .stop_waiting = volume_stop_waiting,
    .recheck = standing_recheck,
    .statfs = volume_statfs,
    .getattr = volume_getattr,
    .access = volume_access,
    .change = volume_change,
    .readlink = volume_readlink,
    .getxattr = volume_getxattr,
    .lookup = volume_lookup,
    .list = volume_list,
    .preload = volume_preload,
    .create = volume_make,
    .link = volume_link,
    .remove = volume_remove,
    .rename = volume_rename,
    .exchange = volume_exchange,
    .keep = volume_keep,
    .open_new = volume_open_new,
    .open_free = volume_open_free,
    .open = volume_open_file,
    .lock_set = volume_lock_set,
    .lock_keep = volume_lock_keep,
    .lock_test = volume_lock_test,
    .lock_held = volume_lock_held,
    .lock_lost = volume_lock_lost,
    .read = volume_read,
    .write = volume_write,
    .hold_proposal = hold_proposal,
    .release_proposal = release_proposal,
    .was_writable = volume_was_writable,
    .drain = volume_drain,
    .sync = volume_sync,
    .fallocate = volume_fallocate,
    .seek = volume_seek,
};

static int refuse_part(const struct view *view, int result, const char *part)
{
    return object_refuse(view->object, NULL, result, part);
}

static bool is_guarded(const struct view *view)
{
    return view->object->guarded;
}

int volume_new(struct nfs_client *client, const struct keyring *keyring,
               const struct store_settings *settings, struct store **out)
{
    AUTO_FREE struct volume *volume = calloc(1, sizeof *volume);
    uint64_t mount_id;

    if (!volume)
        return -ENOMEM;
    volume->store = (struct store){
        .ops = &volume_ops,
        .client = client,
        .join_lock = PTHREAD_MUTEX_INITIALIZER,
        .size_max = BLOCKS_MAX * BLOCK_BYTES,
        .writes_durably = true,
    };
    volume->slow_calls = NEAR_CALLS;
    volume->keyring = keyring;
    volume->facts = keyring_facts(keyring);
    TRY(text_format(volume->principal, sizeof volume->principal, "%s",
                    nfs_client_principal(client)));
    volume->actimeo_ns = settings->actimeo_ns;
    volume->version_limit_bytes = settings->cache_bytes / 4;
    cache_init(&volume->cache, settings->cache_bytes - volume->version_limit_bytes);
    volume->env =
        (struct view_env){keyring,    &volume->cache,  fetch_missing,           refuse_part,
                          is_guarded, seal_check_list, volume->facts.compresses};
    pthread_mutex_init(&volume->lock, NULL);
    pthread_mutex_init(&volume->opens.opening, NULL);
    pthread_cond_init(&volume->closed, NULL);
    pthread_cond_init(&volume->numbering.freed, NULL);
    reports_init(volume);
    volume->spool_folder = volume->pins.folder = -1;
    volume->drafts = (struct drafts)DRAFTS_INIT;
    volume->publisher = (struct publisher)PUBLISHER_INIT(volume->publisher);
    TRY(random_fill(&mount_id, sizeof mount_id));
    volume->mount_id = mount_id;
    TRY(volume_take_writer_id(volume));
    TRY(prefetch_new(&volume->prefetch));
    *out = &TAKE(volume)->store;
    return 0;
}

enum {
    EXPORT_OPS = 2,
    RECORD_TRIES_MAX = 16,
};

/* A call whose current file is the export's root. */
static struct nfs_call *call_at_export(struct nfs_client *client)
{
    struct nfs_call *call = nfs_call_new(client, 0);

    if (call) {
        nfs_putrootfh(call);
        nfs_lookup(call, EXPORT_NAME);
    }
    return call;
}

static int already_exists(const char *name, struct fault *fault)
{
    return FAIL(fault, FAULT_OTHER,
                "volume %s already exists and was left as it is; mount it, or choose another name",
                name);
}

static int lacks_record(const char *name, struct fault *fault)
{
    return FAIL(fault, FAULT_INTEGRITY,
                "volume %s has no record on the server, or a damaged one; restore its "
                "file " VOLUME_RECORD_NAME " from a backup",
                name);
}

/* Puts into words the failure of a call that began with call_at_export. */
static int explain(const struct nfs_call *call, int result, const char *name, struct fault *fault)
{
    bool at_export = call && nfs_call_succeeded(call) < EXPORT_OPS;
    bool at_volume = call && nfs_call_succeeded(call) == EXPORT_OPS;

    if (result == -ETIMEDOUT)
        return FAIL(fault, FAULT_UNREACHABLE,
                    "the server stopped answering; check the network and try again");
    if (result == -ENOENT && at_export)
        return FAIL(fault, FAULT_OTHER,
                    "the server has no rt-privacy export at /" EXPORT_NAME
                    "; ask its administrator to add one");
    if (result == -EACCES && at_volume)
        return FAIL(
            fault, FAULT_DENIED,
            "your account has no key slot in volume %s; ask one of its admins to run 'rtnfs "
            "key add', or if you have its recovery key, ask the server's administrator to "
            "run 'rtnfs server admit'",
            name);
    if (result == -EOPNOTSUPP && at_volume)
        return FAIL(fault, FAULT_OTHER,
                    "volume %s is in a newer format than the server knows; upgrade rtnfs there",
                    name);
    if (result == -ENODATA && at_volume)
        return lacks_record(name, fault);
    if (result == -EACCES || result == -EPERM)
        return FAIL(fault, FAULT_DENIED,
                    "the server denies you access to volume %s; ask %s to let you in", name,
                    at_export ? "its administrator" : "the volume's owner");
    if (result == -EEXIST)
        return already_exists(name, fault);
    if (result == -EMLINK)
        return FAIL(fault, FAULT_DENIED,
                    "you have as many volumes as this server allows, so %s was not made; ask its "
                    "administrator to remove one, or to raise volumes_per_user",
                    name);
    if (result == -EOPNOTSUPP)
        return FAIL(fault, FAULT_OTHER,
                    "the server's export cannot hold xattrs; ask its administrator to move it to a "
                    "file system that can, such as ext4");
    return FAIL(fault, FAULT_OTHER, "cannot use volume %s: %s; see the server's log", name,
                strerror(-result));
}

static int run(struct nfs_call *call)
{
    return call ? nfs_call_run(call) : -ENOMEM;
}

int volume_check_absent(struct nfs_client *client, const char *name, struct fault *fault)
{
    AUTO(nfs_call_free) struct nfs_call *call = call_at_export(client);
    int result;

    if (call)
        nfs_lookup(call, name);
    result = run(call);
    const bool at_volume = call && nfs_call_succeeded(call) == EXPORT_OPS;

    if (at_volume && result == -ENOENT)
        return 0;
    if (at_volume && (result == -EACCES || result == -ENODATA || result == -EOPNOTSUPP))
        result = 0;
    return result == 0 ? already_exists(name, fault) : explain(call, result, name, fault);
}

static int stage_volume(struct nfs_call *call, const struct new_volume *made, struct volume *volume)
{
    struct store_new root = {
        .type = S_IFDIR,
        .initial = store_change_now(STORE_ATIME | STORE_MTIME | STORE_CTIME | STORE_MODE |
                                    STORE_UID | STORE_GID),
    };
    SCOPED(edit_close) struct edit edit = {0};

    root.initial.mode = 0755;
    root.initial.uid = geteuid();
    root.initial.gid = getegid();
    TRY(change_create(&edit, volume, volume->facts.root_id, &root));
    TRY(edit_seal(&edit));
    TRY(txn_add_edit(call, &edit, 0));
    for (size_t at = 0; at < made->record_size; at += RECORD_PIECE_BYTES_MAX)
        nfs_setxattr(
            call, KEY_RECORD,
            span_of(made->record + at, MIN(made->record_size - at, RECORD_PIECE_BYTES_MAX)));
    return 0;
}

/* After a lost reply: whether the volume on the server is the one that was just sent. */
static bool is_stored(struct nfs_client *client, const char *name, const struct new_volume *made)
{
    AUTO_FREE uint8_t *record = NULL;
    struct fault ignored;
    size_t size = 0;

    return volume_fetch_record(client, name, &record, &size, &ignored) == 0 &&
           span_equal(span_of(record, size), span_of(made->record, made->record_size));
}

int volume_create(struct nfs_client *client, const char *name, const struct new_volume *made,
                  struct fault *fault)
{
    AUTO(volume_free) struct store *store = NULL;
    AUTO(nfs_call_free) struct nfs_call *call = call_at_export(client);
    int result =
        call ? volume_new(client, made->keyring, &(struct store_settings){0}, &store) : -ENOMEM;

    if (result == 0)
        result = stage_volume(call, made, volume_of(store));
    if (result < 0)
        return explain(NULL, result, name, fault);
    nfs_mkdir(call, name, S_IRWXU);
    result = nfs_call_run(call);
    if (result == 0 || (nfs_call_repeated(call) && is_stored(client, name, made)))
        return 0;
    return explain(call, result, name, fault);
}

/* The record can be replaced between its LOOKUP and its READ. */
static int read_record(struct nfs_client *client, const char *name, struct nfs_call **call,
                       struct span *out)
{
    int result = -ESTALE;

    for (unsigned tries = 0; result == -ESTALE && tries < RECORD_TRIES_MAX; tries++) {
        if (*call)
            nfs_call_free(*call);
        *call = call_at_export(client);
        if (!*call)
            return -ENOMEM;
        nfs_lookup(*call, name);
        nfs_lookup(*call, VOLUME_RECORD_NAME);
        nfs_read(*call, 0, RECORD_BYTES_MAX + 1, out);
        result = nfs_call_run(*call);
    }
    return result;
}

int volume_fetch_record(struct nfs_client *client, const char *name, uint8_t **record, size_t *size,
                        struct fault *fault)
{
    AUTO(nfs_call_free) struct nfs_call *call = NULL;
    struct span stored = {0};
    int result = read_record(client, name, &call, &stored);

    if (result == -ENOENT && nfs_call_succeeded(call) == EXPORT_OPS)
        return FAIL(fault, FAULT_OTHER,
                    "the server has no volume %s; check the name, or create it with rtnfs init",
                    name);
    if ((result == -ENOENT || result == -ENOTDIR) && nfs_call_succeeded(call) > EXPORT_OPS)
        return lacks_record(name, fault);
    *record = result < 0 ? NULL : malloc(stored.size + 1);
    if (!*record)
        return explain(call, result < 0 ? result : -ENOMEM, name, fault);
    if (stored.size)
        memcpy(*record, stored.data, stored.size);
    *size = stored.size;
    return 0;
}

int volume_greet(struct store *store, const char *name, struct fault *fault)
{
    AUTO(nfs_call_free) struct nfs_call *call = call_at_export(store->client);
    struct volume *volume = volume_of(store);
    struct span caller = {0};
    struct span history = {0};
    struct span applied;

    if (call) {
        nfs_lookup(call, name);
        nfs_getxattr(call, KEY_CALLER, &caller);
        nfs_getxattr(call, KEY_APPLIED "0000000000000000", &applied);
        nfs_getxattr(call, KEY_HISTORY, &history);
    }
    int result = run(call);

    if ((result == -ENODATA || result == -EACCES) && nfs_call_succeeded(call) > EXPORT_OPS)
        return FAIL(fault, FAULT_OTHER,
                    "the server runs an older rtnfs than this machine; ask its administrator to "
                    "upgrade it");
    if (result < 0)
        return explain(call, result, name, fault);
    TRY(text_format(volume->principal, sizeof volume->principal, "%.*s", (int)caller.size,
                    (const char *)caller.data));
    snapshots_note_summary(store, history);
    return standing_follow(store);
}

int volume_adopt_root(struct store *store, struct span header, const struct nfs_fh *fh,
                      int64_t sent_ns)
{
    struct volume *volume = volume_of(store);
    AUTO(version_release) struct version *version = NULL;
    struct object *root;

    TRY(version_accept(volume->keyring, header,
                       (struct expected){volume->facts.root_id, .type = S_IFDIR}, &version));
    TRY(object_adopt(volume, version, fh, sent_ns, &root));
    volume->store.root = &root->base;
    return 0;
}

int volume_explain_root(const struct nfs_call *call, int result, const char *name,
                        struct fault *fault)
{
    if (result == VERDICT_ROLLBACK || result == VERDICT_FORK)
        return FAIL(
            fault, FAULT_INTEGRITY,
            "the root of volume %s is %s than this machine has seen (a rollback); " LEDGER_REMEDY,
            name, result == VERDICT_FORK ? "from another history" : "older");
    if (result == -ENODATA)
        return FAIL(fault, FAULT_INTEGRITY,
                    "the root of volume %s has no header; if the volume was copied, copy it again "
                    "with its xattrs (cp -a, rsync -X, tar --xattrs)",
                    name);
    if (verdict_is_refusal(result))
        return FAIL(fault, FAULT_INTEGRITY,
                    "the root of volume %s is damaged or was changed on the server; restore the "
                    "volume from a backup",
                    name);
    if (result == VERDICT_NEWER_FORMAT)
        return FAIL(fault, FAULT_OTHER, "volume %s is in a newer format; upgrade rtnfs", name);
    return explain(call, result, name, fault);
}

static int consult(struct volume *volume, struct published *published)
{
    volume->published = published;
    volume->ledger = published ? published_ledger(published) : NULL;
    volume->restore_start = published ? published_restore_start(published) : 0;
    return volume_take_writer_id(volume);
}

static int refuse_old_root(struct volume *volume, int verdict, const char *name,
                           struct fault *fault)
{
    struct fault why;

    if (verdict == VERDICT_UNCHECKED)
        why = published_refusal(volume->published).fault;
    else
        volume_explain_age(volume, volume->facts.root_id, verdict, &why);
    return FAIL(fault, FAULT_INTEGRITY, "the root of volume %s is refused: %.700s", name, why.text);
}

int volume_open(struct nfs_client *client, const char *name, const struct keyring *keyring,
                struct published *published, const struct store_settings *settings,
                struct store **out, struct fault *fault)
{
    AUTO(volume_free) struct store *store = NULL;
    AUTO(nfs_call_free) struct nfs_call *call = call_at_export(client);
    struct nfs_status status;
    int64_t sent_ns;
    struct span header;
    struct nfs_fh fh;
    int result = call ? volume_new(client, keyring, settings, &store) : -ENOMEM;

    if (result < 0)
        return explain(NULL, result, name, fault);
    TRY(volume_greet(store, name, fault));
    TRY(consult(volume_of(store), published));
    nfs_lookup(call, name);
    nfs_getfh(call, &fh);
    nfs_getxattr(call, KEY_HEADER, &header);
    sent_ns = clock_now_ns();
    result = nfs_call_run(call);
    nfs_client_status(client, &status);
    volume_time_call(volume_of(store), status.fastest_ns);
    if (result == 0)
        result = volume_adopt_root(store, header, &fh, sent_ns);
    if (result == -EIO && volume_ledger(store)) {
        *fault = ledger_trouble(volume_ledger(store));
        if (fault->kind != FAULT_NONE)
            return -ECANCELED;
    }
    if (result >= VERDICT_UNCHECKED && result <= VERDICT_FORK)
        return refuse_old_root(volume_of(store), result, name, fault);
    if (result < 0)
        return volume_explain_root(call, result, name, fault);
    *out = TAKE(store);
    return 0;
}

int volume_open_offline(struct nfs_client *client, const char *principal,
                        const struct keyring *keyring, struct published *published,
                        const struct store_settings *settings, struct disk_cache *disk,
                        struct store **out)
{
    AUTO(volume_free) struct store *store = NULL;

    TRY(volume_new(client, keyring, settings, &store));
    struct volume *volume = volume_of(store);

    TRY(text_format(volume->principal, sizeof volume->principal, "%s", principal));
    TRY(standing_follow(store));
    TRY(consult(volume, published));
    mounted_use_cache(store, disk);
    const bool is_passage = pins_reach_path(&volume->pins.paths, "") == PIN_ON_THE_WAY;
    struct object *root =
        (is_passage ? cached_find_passage : cached_find)(volume, volume->facts.root_id);

    if (!root)
        return -ENOENT;
    store->root = &root->base;
    *out = TAKE(store);
    return 0;
}

int volume_open_beside(struct store *open, struct store **out)
{
    const struct volume *beside = volume_of(open);
    const struct nfs_fh root = object_handle(object_of(open->root));
    AUTO(volume_free) struct store *store = NULL;
    SCOPED(server_source_close)
    struct server_source server = server_source_of(open->client, &root, false);
    const int64_t sent_ns = clock_now_ns();
    struct span header;

    TRY(volume_new(open->client, beside->keyring,
                   &(struct store_settings){.cache_bytes = REPLAY_CACHE_BYTES}, &store));
    struct volume *volume = volume_of(store);

    memcpy(volume->principal, beside->principal, sizeof volume->principal);
    TRY(standing_follow(store));
    TRY(consult(volume, beside->published));
    volume->finish_sealing = beside->finish_sealing;
    volume->env.compresses = beside->env.compresses;
    const int result = server.source.ops->read(&server.source, &header, NULL, 0)
                           ?: volume_adopt_root(store, header, &root, sent_ns);

    TRY(verdict_is_refusal(result) ? STORE_DAMAGED : result);
    *out = TAKE(store);
    return 0;
}

struct ledger *volume_ledger(struct store *store)
{
    return volume_of(store)->ledger;
}

int volume_state_of(struct store_object *object, struct ledger_entry *out, struct ledger_head *head)
{
    SCOPED(view_close) struct view view = view_of(object_of(object));

    TRY(fetch_current(&view, INT64_MIN, NULL, 0));
    *out = freshness_entry(view.version);
    *head = view.version->head;
    return 0;
}

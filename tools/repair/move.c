#include "tools/repair/move.h"

#include "client-module/volume/update/txn.h"
#include "common/clock.h"
#include "common/text.h"

struct move {
    struct location from;
    struct location to;
    bool drops_entry;
    const char *new_name;
    struct object *linked;
    const uint8_t *new_id;
    mode_t new_mode;
};

/* Returns 1 with the entry that leads to a stored name, or zero. */
static int find_entry(struct view *view, const char *stored, struct dir_entry *out)
{
    AUTO(name_hasher_free) struct name_hasher *hasher = NULL;
    uint8_t hash[NAME_HASH_BYTES];
    struct reader in = reader_of(span_of(hash, sizeof hash));
    struct bucket_reader entries;
    struct dir_name name = {0};
    struct dir_bucket bucket;
    uint64_t position;

    if (text_unhex(stored, hash, sizeof hash) < 0)
        return 0;
    TRY(reader_u64(&in, &position));
    name.position = position;
    TRY(directory_fetch(view, INT64_MIN, &name));
    TRY(directory_locate(view, position, &bucket));
    TRY(bucket_open(bucket.block, &entries));
    TRY(directory_hasher(view, &hasher));
    while (bucket_next(&entries, out) > 0) {
        if (out->position != position)
            continue;
        TRY(dir_name_hash(hasher, out->name, &name));
        if (strcmp(name.stored, stored) == 0)
            return 1;
    }
    return 0;
}

/* The view must have a version. The probe comes after it, so the commit vouches for both. */
static int check_location(struct view *view, struct location location)
{
    SCOPED(stored_clear) struct stored_file now = {0};
    struct nfs_fh fh = object_handle(location.directory);
    struct dir_entry entry;
    int result = find_entry(view, location.stored, &entry);

    TRY(result);
    if (result != (location.entry != NULL) ||
        (location.entry && memcmp(entry.id, location.entry->id, OBJECT_ID_BYTES) != 0))
        return REPAIR_CHANGED;
    result = stored_probe(location.directory->volume, &fh, location.stored, &now);
    if (result == -ENOENT)
        return location.occupant ? REPAIR_CHANGED : 0;
    TRY(result);
    return location.occupant && now.stat.st_ino == location.occupant->stat.st_ino &&
                   memcmp(now.digest, location.occupant->digest, DIGEST_BYTES) == 0
               ? 0
               : REPAIR_CHANGED;
}

int location_confirm(struct location location)
{
    SCOPED(view_close) struct view view = view_of(location.directory);

    TRY(fetch_current(&view, clock_now_ns(), NULL, 0));
    return check_location(&view, location);
}

static int add_entry(struct txn *txn, const struct move *move, struct dir_name *name)
{
    const struct version *version = move->from.occupant->version;
    struct view *view = txn_view(txn, move->to.directory);
    struct location to = move->to;
    struct edit *edit;
    int result;

    TRY(directory_name(view, move->new_name, name));
    to.stored = name->stored;
    result = check_location(view, to);
    TRY(result == REPAIR_CHANGED ? -EEXIST : result);
    edit = txn_edit(txn, to.directory);
    TRY(directory_add(edit, name, version->object_id, version->meta.stat.st_mode));
    return directory_finish(edit, store_change_now(0).ctime);
}

static int prepare(struct txn *txn, const struct move *move, struct dir_name *new_name)
{
    const struct location *from = &move->from;

    for (size_t i = 0; i < txn->count; i++)
        TRY(fetch_current(&txn->views[i], clock_now_ns(), NULL, 0));
    if (from->stored)
        TRY(check_location(txn_view(txn, from->directory), *from));
    /* The server refuses to create what exists, and the root's buckets may be unreadable. */
    if (move->to.stored && !move->new_mode)
        TRY(check_location(txn_view(txn, move->to.directory), move->to));
    if (move->new_name)
        TRY(add_entry(txn, move, new_name));
    for (size_t i = 0; i < txn->count; i++)
        txn_edit(txn, txn->objects[i]);
    if (move->drops_entry) {
        struct edit *edit = txn_edit(txn, from->directory);

        TRY(directory_remove(edit, &from->entry->name, from->entry->type));
        TRY(directory_finish(edit, store_change_now(0).ctime));
    }
    if (move->new_mode) {
        struct store_new what = stored_new(move->new_mode);

        TRY(change_create(&txn->created, move->to.directory->volume, move->new_id, &what));
    }
    return txn_stage(txn);
}

static void put_object(struct nfs_call *call, struct object *object)
{
    struct nfs_fh fh = object_handle(object);

    nfs_putfh(call, &fh);
}

static int attempt(const struct move *move, struct retry *retry)
{
    struct object *objects[] = {move->to.directory, move->from.directory, move->linked};
    struct object *source = move->linked ? move->linked : move->from.directory;
    SCOPED(txn_end) struct txn txn;
    struct dir_name new_name;
    const char *target = move->new_name ? new_name.stored : move->to.stored;
    unsigned commit_ops;

    txn_begin(&txn, retry, objects, COUNT_OF(objects));
    TRY(prepare(&txn, move, &new_name));
    if (source) {
        put_object(txn.call, source);
        nfs_savefh(txn.call);
    }
    if (target)
        put_object(txn.call, move->to.directory);
    if (S_ISDIR(move->new_mode))
        nfs_mkdir(txn.call, target, S_IRWXU);
    else if (move->new_mode)
        nfs_create(txn.call, target, S_IRUSR | S_IWUSR, NULL);
    else if (move->linked)
        nfs_link(txn.call, target);
    else if (target)
        nfs_rename(txn.call, move->from.stored, target);
    else if (move->from.occupant)
        nfs_remove(txn.call, move->from.stored);
    else
        nfs_setxattr(txn.call, KEY_COMMIT, span_of(NULL, 0));
    commit_ops = nfs_call_added(txn.call);
    if (S_ISREG(move->new_mode))
        nfs_close_current(txn.call);
    return txn_run(&txn, commit_ops);
}

static int run(struct move move)
{
    struct retry retry = RETRY_START;
    int result;

    do
        result = attempt(&move, &retry);
    while (
        retry_again(&retry, move.to.directory ? move.to.directory : move.from.directory, &result));
    return result;
}

int move_stored(struct location from, struct location to)
{
    return run((struct move){.from = from, .to = to});
}

int move_delete(struct location location)
{
    return run((struct move){.from = location});
}

int move_out(struct location from, struct location to)
{
    return run((struct move){.from = from, .to = to, .drops_entry = true});
}

int move_in(struct location from, struct object *directory, const char *name)
{
    return run((struct move){.from = from, .to.directory = directory, .new_name = name});
}

int move_drop_entry(struct location location)
{
    return run((struct move){.from = location, .drops_entry = true});
}

int move_link(struct location location, struct object *file)
{
    return run((struct move){.to = location, .linked = file});
}

int move_create(struct location location, const uint8_t *id, mode_t mode)
{
    return run((struct move){.to = location, .new_id = id, .new_mode = mode});
}

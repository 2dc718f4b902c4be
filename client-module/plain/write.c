/* Writing and syncing. Each WRITE has a call of its own, and the server may take only part of it.
 */
#include "client-module/plain/change.h"
#include "common/log.h"

#include <string.h>
#include <sys/param.h>

enum {
    APPEND_TRIES_MAX = 100
};

/* The call that writes the front of an extent. */
struct piece {
    struct store_extent *rest; /* what is still to be written */
    struct nfs_call *call;
    struct edit seen;  /* only holds the attributes that this call reports */
    unsigned position; /* of the WRITE in the call */
    size_t asked;
    size_t taken;
};

static const struct settings no_settings;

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

/* The settings go with the extent's last bytes. With at_end, the file must end where it begins. */
static int piece_send(struct piece *piece, const struct settings *settings, bool at_end)
{
    const struct store_extent *rest = piece->rest;
    const size_t limit = plain_write_bytes(piece->seen.plain);

    piece->call = edit_call(&piece->seen, at_end ? NFS_CALL_ONCE : 0);
    if (!piece->call)
        return -ENOMEM;
    if (at_end)
        nfs_verify_size(piece->call, (off_t)rest->offset);
    piece->position = nfs_call_added(piece->call);
    piece->asked = MIN(rest->data.size, limit);
    nfs_write_some(piece->call, rest->offset, span_of(rest->data.data, piece->asked),
                   &piece->taken);
    edit_call_end(piece->call, &piece->seen,
                  piece->asked == rest->data.size ? settings : &no_settings);
    nfs_call_send(piece->call);
    return 0;
}

/* Takes what was written off the extent. Succeeds if the rest is worth another call. */
static int piece_wait(struct piece *piece)
{
    struct store_extent *rest = piece->rest;
    struct edit *seen = &piece->seen;
    int error = nfs_call_wait(piece->call);

    if (error == -E2BIG && piece->asked > plain_write_bytes(seen->plain))
        return 0; /* a restarted server allows less */

    WITH_LOCK(&seen->plain->lock);
    if (check_verifier(seen->object, piece->call))
        seen->object->writes++;
    if (nfs_call_succeeded(piece->call) <= piece->position)
        return error;
    rest->offset += piece->taken;
    rest->data = span_of(rest->data.data + piece->taken, rest->data.size - piece->taken);
    return rest->data.size ? 0 : error;
}

static bool is_earlier(const struct nfs_attr *a, const struct nfs_attr *b)
{
    return a->change != b->change ? a->change < b->change : a->stat.st_size < b->stat.st_size;
}

/* Pieces run in any order, and together are one edit: from the earliest sight to the latest. */
static void widen(struct edit *edit, const struct edit *seen)
{
    if (seen->before.stat.st_mode &&
        (!edit->before.stat.st_mode || is_earlier(&seen->before, &edit->before)))
        edit->before = seen->before;
    if (seen->after.stat.st_mode &&
        (!edit->after.stat.st_mode || !is_earlier(&seen->after, &edit->after)))
        edit->after = seen->after;
}

/* One round trip, with a piece of each extent that has bytes left. */
static int write_round(struct store *store, struct store_write *left,
                       const struct settings *settings)
{
    SCOPED(edit_end) struct edit edit = edit_begin(store, left->object);
    struct piece pieces[STORE_EXTENTS_MAX];
    unsigned count = 0;
    int error = 0;

    for (unsigned i = 0; i < left->extent_count && !error; i++) {
        if (!left->extents[i].data.size)
            continue;
        pieces[count] = (struct piece){&left->extents[i], .seen = edit};
        error = piece_send(&pieces[count], settings, false);
        count += !error;
    }
    for (unsigned i = 0; i < count; i++) {
        int result = piece_wait(&pieces[i]);

        error = error ? error : result;
        widen(&edit, &pieces[i].seen);
        nfs_call_free(pieces[i].call);
    }
    if (error)
        edit.after.stat.st_mode = 0;
    return error;
}

static bool has_bytes(const struct store_write *write)
{
    for (unsigned i = 0; i < write->extent_count; i++)
        if (write->extents[i].data.size)
            return true;
    return false;
}

/* The settings must follow every byte, so they can share a call only with a lone extent. */
static int write_extents(struct store *store, struct store_write left,
                         const struct settings *settings)
{
    const bool is_lone = left.extent_count == 1 && has_bytes(&left);

    while (has_bytes(&left))
        TRY(write_round(store, &left, is_lone ? settings : &no_settings));
    return is_lone || !settings->fields ? 0 : settings_apply(store, left.object, settings);
}

/* Writes a piece if the extent begins at the file's end. If not, moves it there: NFS_CONFLICT. */
static int try_append(struct store *store, struct store_write *left,
                      const struct settings *settings)
{
    SCOPED(edit_end) struct edit edit = edit_begin(store, left->object);
    struct store_extent *rest = &left->extents[0];
    struct piece piece = {rest, .seen = edit};
    struct store_write again = *left;
    bool repeated;
    int error;

    TRY(piece_send(&piece, settings, true));
    error = piece_wait(&piece);
    repeated = nfs_call_repeated(piece.call);
    nfs_call_free(piece.call);
    edit = piece.seen;
    if (error != NFS_CONFLICT)
        return error;
    if (!repeated || (uint64_t)edit.before.stat.st_size != rest->offset + piece.asked) {
        edit.after = edit.before;
        rest->offset = edit.before.stat.st_size;
        return error;
    }
    /* A file that grew by just our bytes during a restart has them. Writing again makes sure. */
    again.extents[0].data.size = piece.asked;
    rest->offset += piece.asked;
    rest->data = span_of(rest->data.data + piece.asked, rest->data.size - piece.asked);
    return write_extents(store, again, rest->data.size ? &no_settings : settings);
}

/* NFS has no append. Checking the size in the same call leaves other clients only a brief gap. */
static int append(struct store *store, struct store_write left, const struct settings *settings)
{
    struct store_attr cached;
    unsigned conflicts = 0;

    cache_attr(plain_of(store), plain_object_of(left.object), &cached);
    left.extents[0].offset = cached.stat.st_size;
    while (has_bytes(&left)) {
        int error = try_append(store, &left, settings);

        if (error && error != NFS_CONFLICT)
            return error;
        conflicts = error ? conflicts + 1 : 0;
        if (conflicts == APPEND_TRIES_MAX)
            return -EIO;
    }
    return 0;
}

/* A WRITE for each run of flags would be too many. This leaves other clients a gap of a round trip.
 */
static int write_merged(struct store *store, struct store_write left,
                        const struct settings *settings)
{
    AUTO_FREE uint8_t *merged = calloc(1, STORE_IO_BYTES_MAX);
    uint8_t *at = merged;

    if (!merged)
        return -ENOMEM;
    for (struct store_extent *each = left.extents; each < left.extents + left.extent_count;
         each++) {
        size_t got;

        TRY(plain_read(store, left.object, each->offset, each->data.size, at, &got));
        store_extent_merge(each, 0, each->data.size, at);
        *each = (struct store_extent){each->offset, .data = span_of(at, each->data.size)};
        at += each->data.size;
    }
    return write_extents(store, left, settings);
}

int plain_write(struct store *store, struct update *update, struct store_write *write)
{
    struct settings settings = settings_of(&write->change, write->extent_count);
    int error;

    /* The server takes calls in any order, which matters only to appends and settings. */
    if (write->append || settings.fields)
        update_wait_first(update);
    else
        update_run_alongside(update);
    if (write->extent_count && write->extents[0].changed)
        error = write_merged(store, *write, &settings);
    else
        error = (write->append ? append : write_extents)(store, *write, &settings);
    return settings_salvage(store, write->object, settings, error);
}

static int note_commit(struct plain *plain, struct plain_object *object,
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
    return note_commit(plain, file, call, covered);
}

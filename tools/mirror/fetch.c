#include "tools/mirror/fetch.h"

#include "common/text.h"
#include "format/mirror.h"
#include "format/stage.h"
#include "tools/mirror/check.h"
#include "tools/mirror/transfer.h"

#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/xattr.h>

enum {
    SMALL_PLACES = 24
};

/* What the first round trip has brought of one object. */
struct answer {
    struct span header;
    struct span start;
    unsigned ops; /* of the call, up to its last */
};

struct object_key fetch_key_of(const struct listed *listed)
{
    struct object_key key = listed->key;

    key.bytes[0] ^= listed->kind == LISTED_DIRECTORY;
    return key;
}

static bool is_root(const struct fetch *fetch)
{
    return bytes_are_zero(&fetch->listed.key, sizeof fetch->listed.key);
}

static bool is_directory(const struct fetch *fetch)
{
    return fetch->listed.kind == LISTED_DIRECTORY;
}

int fetch_note_denial(struct work *work, const struct fetch *fetch)
{
    if (work->settings->reads_all || is_root(fetch))
        return SERVER_DENIED;
    WITH_LOCK(&work->folder->lock);

    return database_run(work->folder->index, "UPDATE seen SET is_denied = 1 WHERE key = ?1",
                        VALUES(value_of_key(&fetch->listed.key)));
}

/* Otherwise a patch would miss the name that has gone, or has become a file of its own. */
static bool has_all_names(struct work *work, const struct fetch *fetch, int fd)
{
    WITH_LOCK(&work->folder->lock);
    struct stat status;
    int64_t names = 0;

    return database_number(work->folder->index,
                           "SELECT count(*) FROM names WHERE object = ?1 AND change != " ADDED,
                           VALUES(value_of_key(&fetch->listed.key)), &names) > 0 &&
           fstat(fd, &status) == 0 && (int64_t)status.st_nlink >= names;
}

/* NULL unless the folder still has what the index says. */
static struct body *open_old(struct work *work, const struct fetch *fetch)
{
    AUTO(body_free) struct body *old = NULL;
    struct listed found;

    if (fetch->is_known)
        old = body_new(mirror_folder_open_body(work->folder, fetch->listed.key, OLD_TREE,
                                               is_directory(fetch), O_RDONLY));
    return old && body_load(old) == 0 && has_all_names(work, fetch, old->fd) &&
                   listed_describe(span_of(old->stored, old->stored_size), &found, &old->header) ==
                       0 &&
                   memcmp(found.digest, fetch->known_digest, sizeof found.digest) == 0
               ? TAKE(old)
               : NULL;
}

static int take_header(const struct work *work, const struct fetch *fetch, struct span stored,
                       struct body *body)
{
    const struct record_summary *record = &work->record;
    const struct header *header = &body->header;
    struct listed found = {.kind = fetch->listed.kind};

    if (stored.size > sizeof body->stored)
        return VERDICT_DAMAGED;
    TRY(listed_describe(stored, &found, &body->header));
    memcpy(body->stored, stored.data, stored.size);
    body->stored_size = stored.size;
    const struct object_key key = fetch_key_of(&found);

    if (memcmp(found.digest, fetch->listed.digest, sizeof found.digest) != 0 ||
        memcmp(header->volume_id, record->volume_id, VOLUME_ID_BYTES) != 0 ||
        (is_root(fetch) ? memcmp(header->object_id, record->root_id, OBJECT_ID_BYTES)
                        : memcmp(&key, &fetch->listed.key, sizeof key)) != 0 ||
        header->epoch > record->epoch || header->epoch < record->min_epoch)
        return VERDICT_DAMAGED;
    const bool is_same = memcmp(found.digest, fetch->known_digest, sizeof found.digest) == 0;

    return fetch->is_known && !is_same && header->generation <= fetch->known_generation &&
                   !work->settings->accepts_restore
               ? VERDICT_ROLLBACK
               : 0;
}

struct entries {
    struct work *work;
    const struct object_key *directory;
};

static int add_entry(void *argument, const uint8_t stored[NAME_HASH_BYTES],
                     const struct dir_entry *entry)
{
    const struct entries *entries = argument;
    WITH_LOCK(&entries->work->folder->lock);

    return database_run(entries->work->folder->index, "INSERT INTO entries VALUES (?1, ?2, ?3, ?4)",
                        VALUES(value_of_key(entries->directory), value_of_name(stored),
                               value_blob(entry->id, sizeof entry->id), value_number(entry->type)));
}

/* Returns its type. */
static int bring(struct work *work, const struct fetch *fetch, struct span start, struct body *old,
                 struct body *body)
{
    const struct check check = {work->settings->keyring, is_directory(fetch),
                                old && !work->checks_all, add_entry,
                                &(struct entries){work, &fetch->listed.key}};

    body->under = old ? old->fd : -1;
    body->patch_count = 0;
    TRY(transfer_body(work, &(struct origin){fetch->fh, is_directory(fetch), start}, old, body));
    return check.keyring || (old && work->checks_all) ? check_body(&check, body) : 0;
}

static int record(struct work *work, const struct fetch *fetch, const struct body *body, int type)
{
    const struct value key = value_of_key(&fetch->listed.key);
    struct database *index = work->folder->index;
    WITH_LOCK(&work->folder->lock);

    TRY(database_run(index, "REPLACE INTO objects VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8)",
                     VALUES(key, value_blob(body->header.object_id, OBJECT_ID_BYTES),
                            value_text(body->header.principal),
                            value_blob(fetch->listed.digest, LISTED_DIGEST_BYTES),
                            value_number((int64_t)body->header.generation),
                            value_number(fetch->listed.mode), value_number(type),
                            value_number(is_directory(fetch)))));
    for (const struct patch *patch = body->patches; patch < body->patches + body->patch_count;
         patch++)
        TRY(database_run(index, "INSERT INTO patches VALUES (?1, ?2, ?3, ?4)",
                         VALUES(key, value_number((int64_t)patch->first),
                                value_number((int64_t)patch->count),
                                value_number(patch->is_hole))));
    return database_run(index, "INSERT INTO staged VALUES (?1, ?2)",
                        VALUES(key, value_number(body->under < 0)));
}

static int finish_file(const struct fetch *fetch, const struct body *body)
{
    const uint16_t mode = htobe16(fetch->listed.mode);
    const off_t size = (off_t)layout_body_bytes(body->header.blocks, body->header.spill_bytes);

    /* A body may end before its holes, and so be larger than this disk's largest file. */
    return (lseek(body->fd, 0, SEEK_END) > size && ftruncate(body->fd, size)) ||
                   fsetxattr(body->fd, HEADER_XATTR, body->stored, body->stored_size, 0) ||
                   fsetxattr(body->fd, MIRROR_MODE_XATTR, &mode, sizeof mode, 0)
               ? -errno
               : 0;
}

static bool is_damage(int result)
{
    return verdict_is_refusal(result) || result == SERVER_FAILED;
}

static int stage(struct work *work, const struct fetch *fetch, const struct answer *answer)
{
    AUTO(body_free)
    struct body *body = body_new(mirror_folder_stage(work->folder, fetch->listed.key));
    AUTO(body_free) struct body *old = open_old(work, fetch);

    TRY(body ? body->fd : -ENOMEM);
    TRY(take_header(work, fetch, answer->header, body));
    int type = bring(work, fetch, answer->start, old, body);

    /* The fault may lie with the old body. */
    if (old && (type == VERDICT_DAMAGED || type == -EIO))
        type = bring(work, fetch, answer->start, NULL, body);
    /* Or else the next run would take the same blocks up again. */
    if (is_damage(type) && ftruncate(body->fd, 0))
        return -errno;
    TRY(type);
    TRY(finish_file(fetch, body));
    work->totals->fetched++;
    return record(work, fetch, body, type);
}

static int judge(struct work *work, struct fetch *fetch, int result)
{
    fetch->is_done = result >= 0;
    if (result == SERVER_DENIED)
        return fetch_note_denial(work, fetch);
    if (result == VERDICT_ROLLBACK)
        return work_note(work, MIRROR_ROLLED_BACK, &fetch->spot,
                         "the copy has a later state of it");
    if (result == VERDICT_NEWER_FORMAT)
        return work_note(work, MIRROR_DAMAGED, &fetch->spot, "it is in a newer format");
    if (!is_damage(result))
        return result;
    return work_note(work, MIRROR_DAMAGED, &fetch->spot,
                     result == SERVER_FAILED ? "the server cannot read it"
                                             : "it fails verification");
}

static void add_operations(struct work *work, struct nfs_call *call, const struct nfs_fh *directory,
                           struct fetch *fetch, struct answer *answer)
{
    const struct listed *listed = &fetch->listed;
    char name[2 * NAME_HASH_BYTES + 1];

    text_hex(listed->name, sizeof listed->name, name);
    nfs_putfh(call, directory ?: &work->root);
    if (directory)
        nfs_lookup(call, name);
    nfs_getfh(call, &fetch->fh);
    if (fetch->needs_body)
        nfs_getxattr(call, KEY_HEADER, &answer->header);
    if (fetch->needs_body && !fetch->is_known && listed->places && listed->places <= SMALL_PLACES &&
        (!work->sums.count ||
         faccessat(work->folder->staged, key_spell_staged(listed->key).text, F_OK, 0))) {
        if (is_directory(fetch))
            nfs_lookup(call, DIRECTORY_BODY_NAME);
        nfs_read(call, 0, listed->places * BLOCK_BYTES, &answer->start);
    }
    answer->ops = nfs_call_added(call);
}

/* A call ends at the first that fails. Returns how many it has dealt with. */
static int fetch_some(struct work *work, const struct nfs_fh *directory, struct fetch *fetches,
                      size_t count)
{
    AUTO(nfs_call_free)
    struct nfs_call *call = nfs_call_new(work->settings->remote.client, NFS_CALL_CHUNKS);
    struct answer answers[FETCHES_MAX] = {0};

    if (!call)
        return -ENOMEM;
    for (size_t i = 0; i < count; i++)
        add_operations(work, call, directory, &fetches[i], &answers[i]);
    const int result = work_result(nfs_call_run(call));

    for (size_t i = 0; i < count; i++) {
        if (result < 0 && (nfs_call_succeeded(call) < answers[i].ops || i + 1 == count)) {
            TRY(judge(work, &fetches[i], result));
            return (int)i + 1;
        }
        TRY(judge(work, &fetches[i],
                  fetches[i].needs_body ? stage(work, &fetches[i], &answers[i]) : 0));
    }
    return (int)count;
}

int fetch_objects(struct work *work, const struct nfs_fh *directory, struct fetch *fetches,
                  size_t count)
{
    for (size_t done = 0; done < count;) {
        const int dealt = fetch_some(work, directory, fetches + done, count - done);

        TRY(dealt);
        done += dealt;
    }
    return 0;
}

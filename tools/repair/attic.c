#include "tools/repair/attic.h"

#include "client-module/volume/read/strays.h"
#include "common/files.h"
#include "common/text.h"
#include "format/digest.h"
#include "tools/repair/salvage.h"

#include <utlist.h>

enum {
    KEPT = '0',
    HELD = '1',
    ID_MARK_BYTES = 8,
    HELD_MAX = 1 << 20, /* in one run; a server could make up strays for ever */
};

static int draw_name(char state, attic_name out)
{
    uint8_t bytes[NAME_HASH_BYTES];

    TRY(random_fill(bytes, sizeof bytes));
    text_hex(bytes, sizeof bytes, out);
    out[0] = state;
    return 0;
}

/*
 * No entry vouches for these directories, so their ids start with a digest of the principal. That
 * keeps the server from passing off a directory of the volume as one.
 */
static int reach(struct object *parent, const char *principal, bool make, struct stored_file *out)
{
    struct volume *volume = parent->volume;
    struct nfs_fh fh = object_handle(parent);
    attic_name name = ATTIC_NAME;
    uint8_t id[DIGEST_BYTES];
    int result;

    TRY(digest_of(span_of_text(principal), id));
    if (*principal)
        text_hex(id, NAME_HASH_BYTES, name);
    TRY(random_fill(id + ID_MARK_BYTES, OBJECT_ID_BYTES - ID_MARK_BYTES));
    result = stored_probe(volume, &fh, name, out);
    if (result == -ENOENT && make) {
        result = move_create((struct end){.directory = parent, .stored = name}, id,
                             S_IFDIR | (*principal ? S_IRWXU : S_ISVTX | ACCESSPERMS));
        if (result == 0 || result == STORE_DAMAGED) /* somebody else may have been first */
            result = stored_probe(volume, &fh, name, out);
    }
    TRY(result);
    if (!out->version || memcmp(out->version->object_id, id, ID_MARK_BYTES) != 0 ||
        out->version->blocks)
        TRY(stored_renew(volume, out, id, NULL));
    return !*principal || stored_is_mine(volume, out) ? 0 : -EACCES;
}

static int reach_room(struct attic *attic, bool make, struct object **out)
{
    SCOPED(stored_clear) struct stored_file probe = {0};
    int result =
        reach(object_of(attic->volume->store.root), "", make && !attic->root_is_left, &probe);

    TRY(make && result == -ENOENT ? -EACCES : result);
    return stored_adopt(attic->volume, &probe, out);
}

static int enter(struct attic *attic, bool make)
{
    AUTO(object_release) struct object *room = NULL;
    SCOPED(stored_clear) struct stored_file probe = {0};

    TRY(reach_room(attic, make, &room));
    TRY(reach(room, attic->volume->principal, make, &probe));
    attic->owner = probe.stat.st_uid;
    return stored_adopt(attic->volume, &probe, &attic->directory);
}

int attic_make_room(struct attic *attic)
{
    AUTO(object_release) struct object *room = NULL;

    return reach_room(attic, true, &room);
}

int attic_make(struct attic *attic)
{
    return attic->directory ? 0 : enter(attic, true);
}

static int index_by_id(struct attic *attic, struct held *held)
{
    const struct version *version = held->probe.version;
    struct held *rival;

    HASH_FIND(by_id, attic->ids, version->object_id, OBJECT_ID_BYTES, rival);
    if (rival && !rival->settled && rival->probe.version->generation >= version->generation)
        return 0;
    if (rival)
        HASH_DELETE(by_id, attic->ids, rival);
    memcpy(held->id, version->object_id, OBJECT_ID_BYTES);
    HASH_ADD(by_id, attic->ids, id, OBJECT_ID_BYTES, held);
    return held->by_id.tbl ? 0 : -ENOMEM;
}

static int load_held(struct attic *attic, const char *stored, struct held **out)
{
    struct nfs_fh fh = object_handle(attic->directory);
    struct held *held;

    if (attic->count++ >= HELD_MAX)
        return -E2BIG;
    held = calloc(1, sizeof *held);
    if (!held)
        return -ENOMEM;
    DL_APPEND(attic->all, held);
    held->settled = true;
    TRY(text_format(held->stored, sizeof held->stored, "%s", stored));
    TRY(stored_probe(attic->volume, &fh, stored, &held->probe));
    held->settled = false;
    *out = held;
    HASH_ADD(by_name, attic->names, stored, sizeof held->stored, held);
    if (!held->by_name.tbl)
        return -ENOMEM;
    return held->probe.version ? index_by_id(attic, held) : 0;
}

static bool is_held(const char *stored)
{
    return *stored == HELD && strlen(stored) == strlen(ATTIC_NAME);
}

static int load_if_held(void *attic, const char *stored)
{
    struct held *held;

    if (!is_held(stored))
        return 0;
    TRY(load_held(attic, stored, &held));
    held->is_inherited = true;
    return 0;
}

static int count_if_held(void *count, const char *stored)
{
    *(uint64_t *)count += is_held(stored);
    return 0;
}

int attic_count_held(struct volume *volume, uint64_t *count)
{
    AUTO(nfs_call_free) struct nfs_call *call = nfs_call_new(volume->store.client, 0);
    struct nfs_fh fh = object_handle(object_of(volume->store.root));
    uint8_t digest[DIGEST_BYTES];
    attic_name name;
    int result;

    *count = 0;
    if (!call)
        return -ENOMEM;
    TRY(digest_of(span_of_text(volume->principal), digest));
    text_hex(digest, NAME_HASH_BYTES, name);
    nfs_putfh(call, &fh);
    nfs_lookup(call, ATTIC_NAME);
    nfs_lookup(call, name);
    nfs_getfh(call, &fh);
    result = nfs_call_run(call);
    if (result == 0)
        result = stored_list(volume, &fh, count_if_held, count);
    return result == -ENOENT || result == -ENOTDIR || result == -EACCES ? 0 : server_result(result);
}

int attic_open(struct attic *attic)
{
    int result = enter(attic, false);
    struct nfs_fh fh;

    if (result < 0)
        return result == -ENOENT ? 0 : result;
    fh = object_handle(attic->directory);
    return stored_list(attic->volume, &fh, load_if_held, attic);
}

void attic_close(struct attic *attic)
{
    struct held *held;
    struct held *next;

    HASH_CLEAR(by_name, attic->names);
    HASH_CLEAR(by_id, attic->ids);
    DL_FOREACH_SAFE (attic->all, held, next) {
        stored_clear(&held->probe);
        free(held->folder);
        free(held->name);
        free(held);
    }
    if (attic->directory)
        object_release(attic->directory);
}

struct end attic_end(const struct attic *attic, const struct held *held)
{
    return (struct end){attic->directory, held->stored, NULL, &held->probe};
}

int attic_set_origin(struct held *held, const char *folder, const char *name)
{
    if (held->folder)
        return 0;
    held->folder = strdup(folder);
    held->name = name ? strdup(name) : NULL;
    return held->folder && (held->name || !name) ? 0 : -ENOMEM;
}

/* What lay under an entry keeps the rest of its stored name, so a later run finds its origin. */
static struct held *find_named_after(const struct attic *attic, const struct child *entry,
                                     attic_name name)
{
    struct held *held;

    memcpy(name, entry->name.stored, sizeof(attic_name));
    name[0] = HELD;
    HASH_FIND(by_name, attic->names, name, sizeof(attic_name), held);
    return held;
}

struct held *attic_find_occupant(const struct attic *attic, const struct child *entry)
{
    attic_name name;
    struct held *held = find_named_after(attic, entry, name);

    return held && !held->settled ? held : NULL;
}

struct held *attic_find_object(const struct attic *attic, const struct child *entry)
{
    struct held *held;

    HASH_FIND(by_id, attic->ids, entry->id, OBJECT_ID_BYTES, held);
    return held && !held->settled && stored_is(&held->probe, entry->id, entry->type) ? held : NULL;
}

int attic_hold(struct attic *attic, struct end from, const char *folder)
{
    struct held *held;
    attic_name name;

    if (attic->count >= HELD_MAX)
        return -E2BIG;
    TRY(attic_make(attic));
    if (!from.entry || find_named_after(attic, from.entry, name))
        TRY(draw_name(HELD, name));
    TRY(move_stored(from, (struct end){.directory = attic->directory, .stored = name}));
    TRY(load_held(attic, name, &held));
    return attic_set_origin(held, folder, from.entry ? from.entry->name.text : NULL);
}

int attic_hold_new(struct attic *attic, const uint8_t *id, struct span bytes, struct held **out)
{
    AUTO(object_release) struct object *copy = NULL;
    struct nfs_fh fh;
    struct held *held;
    attic_name name;
    int result;

    TRY(attic_make(attic));
    TRY(draw_name(HELD, name));
    TRY(move_create((struct end){.directory = attic->directory, .stored = name}, id,
                    S_IFREG | S_IRUSR | S_IWUSR));
    TRY(load_held(attic, name, &held));
    if (!held->probe.version)
        return -EIO;
    TRY(stored_adopt(attic->volume, &held->probe, &copy));
    result = salvage_write(copy, 0, bytes);
    fh = held->probe.fh;
    TRY(stored_probe(attic->volume, &fh, NULL, &held->probe));
    *out = held;
    if (result == 0)
        return 0;
    held->settled = true;
    TRY(move_delete(attic_end(attic, held)));
    return result;
}

int attic_hold_copy(struct attic *attic, struct span bytes, const char *path)
{
    struct held *held;

    TRY(attic_hold_new(attic, NULL, bytes, &held));
    held->is_copy = true;
    return attic_set_origin(held, path, NULL);
}

int attic_keep(struct attic *attic, struct end from)
{
    attic_name name;
    struct end to = {.stored = name};

    TRY(attic_make(attic));
    TRY(draw_name(KEPT, name));
    to.directory = attic->directory;
    return from.entry ? move_out(from, to) : move_stored(from, to);
}

int attic_keep_held(struct attic *attic, struct held *held)
{
    return attic_keep(attic, attic_end(attic, held));
}

struct discarding {
    struct attic *attic;
    uint64_t count;
    int refusal;
};

static int discard_one(void *context, const char *stored)
{
    struct discarding *discarding = context;
    struct attic *attic = discarding->attic;
    struct nfs_fh fh = object_handle(attic->directory);
    SCOPED(stored_clear) struct stored_file probe = {0};
    int result;

    if (*stored == HELD) /* by a repair that has just begun */
        return 0;
    result = stored_probe(attic->volume, &fh, stored, &probe);
    if (result == 0)
        result = move_delete((struct end){attic->directory, stored, NULL, &probe});
    discarding->count += result == 0;
    if (result == -ENOTEMPTY || result == -EACCES || result == -EPERM)
        discarding->refusal = -EACCES;
    else if (result != -ENOENT)
        return result;
    return 0;
}

int attic_discard(struct attic *attic, uint64_t *count)
{
    struct discarding discarding = {.attic = attic};
    struct nfs_fh fh;
    int result;

    if (attic->all)
        return -EINPROGRESS;
    if (!attic->directory)
        return 0;
    fh = object_handle(attic->directory);
    result = stored_list(attic->volume, &fh, discard_one, &discarding);
    *count = discarding.count;
    return result < 0 ? result : discarding.refusal;
}

#include "tools/repair/quarantine.h"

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

static int draw_name(char state, quarantine_name out)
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
    quarantine_name name = QUARANTINE_NAME;
    uint8_t id[DIGEST_BYTES];
    int result;

    TRY(digest_of(span_of_text(principal), id));
    if (*principal)
        text_hex(id, NAME_HASH_BYTES, name);
    TRY(random_fill(id + ID_MARK_BYTES, OBJECT_ID_BYTES - ID_MARK_BYTES));
    result = stored_probe(volume, &fh, name, out);
    if (result == -ENOENT && make) {
        result = move_create((struct location){.directory = parent, .stored = name}, id,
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

static int reach_parent(struct quarantine *quarantine, bool make, struct object **out)
{
    SCOPED(stored_clear) struct stored_file probe = {0};
    int result = reach(object_of(quarantine->volume->store.root), "",
                       make && !quarantine->root_is_left, &probe);

    TRY(make && result == -ENOENT ? -EACCES : result);
    return stored_adopt(quarantine->volume, &probe, out);
}

static int enter(struct quarantine *quarantine, bool make)
{
    AUTO(object_release) struct object *parent = NULL;
    SCOPED(stored_clear) struct stored_file probe = {0};

    TRY(reach_parent(quarantine, make, &parent));
    TRY(reach(parent, quarantine->volume->principal, make, &probe));
    return stored_adopt(quarantine->volume, &probe, &quarantine->directory);
}

int quarantine_make_parent(struct quarantine *quarantine)
{
    AUTO(object_release) struct object *parent = NULL;

    return reach_parent(quarantine, true, &parent);
}

int quarantine_make(struct quarantine *quarantine)
{
    return quarantine->directory ? 0 : enter(quarantine, true);
}

static int index_by_id(struct quarantine *quarantine, struct held *held)
{
    const struct version *version = held->probe.version;
    struct held *rival;

    HASH_FIND(by_id, quarantine->ids, version->object_id, OBJECT_ID_BYTES, rival);
    if (rival && !rival->is_resolved && rival->probe.version->generation >= version->generation)
        return 0;
    if (rival)
        HASH_DELETE(by_id, quarantine->ids, rival);
    memcpy(held->id, version->object_id, OBJECT_ID_BYTES);
    HASH_ADD(by_id, quarantine->ids, id, OBJECT_ID_BYTES, held);
    return held->by_id.tbl ? 0 : -ENOMEM;
}

static int load_held(struct quarantine *quarantine, const char *stored, struct held **out)
{
    struct nfs_fh fh = object_handle(quarantine->directory);
    struct held *held;

    if (quarantine->count++ >= HELD_MAX)
        return -E2BIG;
    held = calloc(1, sizeof *held);
    if (!held)
        return -ENOMEM;
    DL_APPEND(quarantine->all, held);
    held->is_resolved = true;
    TRY(text_format(held->stored, sizeof held->stored, "%s", stored));
    TRY(stored_probe(quarantine->volume, &fh, stored, &held->probe));
    held->is_resolved = false;
    *out = held;
    HASH_ADD(by_name, quarantine->names, stored, sizeof held->stored, held);
    if (!held->by_name.tbl)
        return -ENOMEM;
    return held->probe.version ? index_by_id(quarantine, held) : 0;
}

static bool is_held(const char *stored)
{
    return *stored == HELD && strlen(stored) == strlen(QUARANTINE_NAME);
}

static int load_if_held(void *quarantine, const char *stored)
{
    struct held *held;

    if (!is_held(stored))
        return 0;
    TRY(load_held(quarantine, stored, &held));
    held->is_inherited = true;
    return 0;
}

static int count_if_held(void *count, const char *stored)
{
    *(uint64_t *)count += is_held(stored);
    return 0;
}

int quarantine_count_held(struct volume *volume, uint64_t *count)
{
    AUTO(nfs_call_free) struct nfs_call *call = nfs_call_new(volume->store.client, 0);
    struct nfs_fh fh = object_handle(object_of(volume->store.root));
    uint8_t digest[DIGEST_BYTES];
    quarantine_name name;
    int result;

    *count = 0;
    if (!call)
        return -ENOMEM;
    TRY(digest_of(span_of_text(volume->principal), digest));
    text_hex(digest, NAME_HASH_BYTES, name);
    nfs_putfh(call, &fh);
    nfs_lookup(call, QUARANTINE_NAME);
    nfs_lookup(call, name);
    nfs_getfh(call, &fh);
    result = nfs_call_run(call);
    if (result == 0)
        result = stored_list(volume, &fh, count_if_held, count);
    return result == -ENOENT || result == -ENOTDIR || result == -EACCES ? 0 : server_result(result);
}

int quarantine_open(struct quarantine *quarantine)
{
    int result = enter(quarantine, false);
    struct nfs_fh fh;

    if (result < 0)
        return result == -ENOENT ? 0 : result;
    fh = object_handle(quarantine->directory);
    return stored_list(quarantine->volume, &fh, load_if_held, quarantine);
}

void quarantine_close(struct quarantine *quarantine)
{
    struct held *held;
    struct held *next;

    HASH_CLEAR(by_name, quarantine->names);
    HASH_CLEAR(by_id, quarantine->ids);
    DL_FOREACH_SAFE (quarantine->all, held, next) {
        stored_clear(&held->probe);
        free(held->folder);
        free(held->name);
        free(held);
    }
    if (quarantine->directory)
        object_release(quarantine->directory);
}

struct location quarantine_location(const struct quarantine *quarantine, const struct held *held)
{
    return (struct location){quarantine->directory, held->stored, NULL, &held->probe};
}

int quarantine_set_origin(struct held *held, const char *folder, const char *name)
{
    if (held->folder)
        return 0;
    held->folder = strdup(folder);
    held->name = name ? strdup(name) : NULL;
    return held->folder && (held->name || !name) ? 0 : -ENOMEM;
}

/* What lay under an entry keeps the rest of its stored name, so a later run finds its origin. */
static struct held *find_named_after(const struct quarantine *quarantine, const struct child *entry,
                                     quarantine_name name)
{
    struct held *held;

    memcpy(name, entry->name.stored, sizeof(quarantine_name));
    name[0] = HELD;
    HASH_FIND(by_name, quarantine->names, name, sizeof(quarantine_name), held);
    return held;
}

struct held *quarantine_find_occupant(const struct quarantine *quarantine,
                                      const struct child *entry)
{
    quarantine_name name;
    struct held *held = find_named_after(quarantine, entry, name);

    return held && !held->is_resolved ? held : NULL;
}

struct held *quarantine_find_object(const struct quarantine *quarantine, const struct child *entry)
{
    struct held *held;

    HASH_FIND(by_id, quarantine->ids, entry->id, OBJECT_ID_BYTES, held);
    return held && !held->is_resolved && stored_is(&held->probe, entry->id, entry->type) ? held
                                                                                         : NULL;
}

int quarantine_hold(struct quarantine *quarantine, struct location from, const char *folder)
{
    struct held *held;
    quarantine_name name;

    if (quarantine->count >= HELD_MAX)
        return -E2BIG;
    TRY(quarantine_make(quarantine));
    if (!from.entry || find_named_after(quarantine, from.entry, name))
        TRY(draw_name(HELD, name));
    TRY(move_stored(from, (struct location){.directory = quarantine->directory, .stored = name}));
    TRY(load_held(quarantine, name, &held));
    return quarantine_set_origin(held, folder, from.entry ? from.entry->name.text : NULL);
}

int quarantine_hold_new(struct quarantine *quarantine, const uint8_t *id, struct span bytes,
                        struct held **out)
{
    AUTO(object_release) struct object *copy = NULL;
    struct nfs_fh fh;
    struct held *held;
    quarantine_name name;
    int result;

    TRY(quarantine_make(quarantine));
    TRY(draw_name(HELD, name));
    TRY(move_create((struct location){.directory = quarantine->directory, .stored = name}, id,
                    S_IFREG | S_IRUSR | S_IWUSR));
    TRY(load_held(quarantine, name, &held));
    if (!held->probe.version)
        return -EIO;
    TRY(stored_adopt(quarantine->volume, &held->probe, &copy));
    result = salvage_write(copy, 0, bytes);
    fh = held->probe.fh;
    TRY(stored_probe(quarantine->volume, &fh, NULL, &held->probe));
    *out = held;
    if (result == 0)
        return 0;
    held->is_resolved = true;
    TRY(move_delete(quarantine_location(quarantine, held)));
    return result;
}

int quarantine_hold_copy(struct quarantine *quarantine, struct span bytes, const char *path)
{
    struct held *held;

    TRY(quarantine_hold_new(quarantine, NULL, bytes, &held));
    held->is_copy = true;
    return quarantine_set_origin(held, path, NULL);
}

int quarantine_keep(struct quarantine *quarantine, struct location from)
{
    quarantine_name name;
    struct location to = {.stored = name};

    TRY(quarantine_make(quarantine));
    TRY(draw_name(KEPT, name));
    to.directory = quarantine->directory;
    return from.entry ? move_out(from, to) : move_stored(from, to);
}

int quarantine_keep_held(struct quarantine *quarantine, struct held *held)
{
    return quarantine_keep(quarantine, quarantine_location(quarantine, held));
}

struct discarding {
    struct quarantine *quarantine;
    uint64_t count;
    int refusal;
};

static int discard_one(void *context, const char *stored)
{
    struct discarding *discarding = context;
    struct quarantine *quarantine = discarding->quarantine;
    struct nfs_fh fh = object_handle(quarantine->directory);
    SCOPED(stored_clear) struct stored_file probe = {0};
    int result;

    if (*stored == HELD) /* by a repair that has just begun */
        return 0;
    result = stored_probe(quarantine->volume, &fh, stored, &probe);
    if (result == 0)
        result = move_delete((struct location){quarantine->directory, stored, NULL, &probe});
    discarding->count += result == 0;
    if (result == -ENOTEMPTY || result == -EACCES || result == -EPERM)
        discarding->refusal = -EACCES;
    else if (result != -ENOENT)
        return result;
    return 0;
}

int quarantine_discard(struct quarantine *quarantine, uint64_t *count)
{
    struct discarding discarding = {.quarantine = quarantine};
    struct nfs_fh fh;
    int result;

    if (quarantine->all)
        return -EINPROGRESS;
    if (!quarantine->directory)
        return 0;
    fh = object_handle(quarantine->directory);
    result = stored_list(quarantine->volume, &fh, discard_one, &discarding);
    *count = discarding.count;
    return result < 0 ? result : discarding.refusal;
}

#include "client-module/volume/standing.h"

#include "client-module/source/server.h"
#include "client-module/volume/objects.h"
#include "format/stage.h"
#include "keymgmt/held_record.h"
#include "keymgmt/roles.h"

static const char *owner_of(const struct volume *volume, const char *maker)
{
    for (size_t i = 0; i < volume->standing.adoption_count; i++)
        if (strcmp(volume->standing.adoptions[i].leaver, maker) == 0)
            return volume->standing.adoptions[i].adopter;
    return maker;
}

bool standing_owns(const struct volume *volume, const char *maker)
{
    return strcmp(maker, volume->principal) == 0 ||
           strcmp(owner_of(volume, maker), volume->principal) == 0;
}

bool standing_edits(const struct volume *volume, mode_t mode)
{
    return volume->standing.role == ROLE_EDITOR && (mode & S_IROTH) &&
           (!S_ISDIR(mode) || (mode & S_IXOTH));
}

static bool has_other(const struct record *record, const char *principal, enum role least)
{
    for (size_t i = 0; i < record->slot_count; i++)
        if (record->slots[i].role >= least && slot_has_key(&record->slots[i]) &&
            strcmp(record->slots[i].principal, principal) != 0)
            return true;
    return false;
}

static void judge_owners_again(struct volume *volume)
{
    struct header header;

    for (struct object *object = volume->order; object; object = object->next) {
        version_header(object->version, &header);
        object->mine = standing_owns(volume, header.principal);
    }
}

int standing_follow(struct store *store)
{
    struct volume *volume = volume_of(store);
    SCOPED(held_record_clear) struct held_record held = {0};
    struct record *record = &held.record;

    if (keyring_facts(volume->keyring).serial == standing_now(store).serial)
        return 0;
    TRY(held_record_of(volume->keyring, &held));
    const struct standing own = record_standing(record, volume->principal);
    WITH_LOCK(&volume->lock);
    const bool involves_adoptions = volume->standing.adoption_count || record->adoption_count;

    if (record->summary.serial <= volume->standing.serial)
        return 0;
    free(volume->standing.adoptions);
    volume->standing = (struct own_standing){
        record->summary.serial,  own.role,
        own.end ?: NO_END,       has_other(record, volume->principal, ROLE_MEMBER),
        TAKE(record->adoptions), record->adoption_count};
    store->changes_nothing = own.role < ROLE_MEMBER;
    store->is_shared = own.role == ROLE_EDITOR && has_other(record, volume->principal, ROLE_EDITOR);
    if (involves_adoptions)
        judge_owners_again(volume);
    return 0;
}

int standing_recheck(struct store *store)
{
    TRY(keyring_refresh(volume_of(store)->keyring));
    return standing_follow(store);
}

struct own_standing standing_now(struct store *store)
{
    struct volume *volume = volume_of(store);
    WITH_LOCK(&volume->lock);

    return (struct own_standing){volume->standing.serial, volume->standing.role,
                                 .end = volume->standing.end};
}

static int ask_writer(struct object *object, struct writer_mark *out)
{
    AUTO(nfs_call_free) struct nfs_call *call = nfs_call_new(object->volume->store.client, 0);
    const struct nfs_fh fh = object_handle(object);
    struct span value = {0};

    if (!call)
        return -ENOMEM;
    nfs_putfh(call, &fh);
    nfs_getxattr(call, KEY_WRITER, &value);
    TRY(server_result(nfs_call_run(call)));
    if (value.size != sizeof *out)
        return -EIO;
    memcpy(out, value.data, sizeof *out);
    return 0;
}

static bool is_marked(const char *principal, struct writer_mark mark)
{
    struct writer_mark own;

    return writer_mark_of(principal, &own) == 0 && writer_mark_equal(own, mark);
}

/* Empty for someone who was admitted with no slot, and if the server does not know. */
static const char *name_writer(const struct record *record, struct writer_mark mark)
{
    for (size_t i = 0; i < record->slot_count; i++)
        if (is_marked(record->slots[i].principal, mark))
            return record->slots[i].principal;
    for (size_t i = 0; i + 1 < record->summary.epoch; i++)
        if (is_marked(record->past[i].principal, mark))
            return record->past[i].principal;
    return "";
}

static bool knows_writer(const struct volume *volume, struct writer_mark mark)
{
    SCOPED(held_record_clear) struct held_record held = {0};

    return held_record_of(volume->keyring, &held) == 0 && *name_writer(&held.record, mark);
}

int standing_who(struct object *object, const struct version *version, uint8_t **out, size_t *size)
{
    struct volume *volume = object->volume;
    SCOPED(held_record_clear) struct held_record held = {0};
    struct writer_mark mark;
    struct header header;
    const size_t capacity = 3 * sizeof header.principal;

    TRY(ask_writer(object, &mark));
    /* Checks of the record go one at a time, and `versions` asks about many snapshots at once. */
    TRY(volume->snapshot && knows_writer(volume, mark) ? 0 : standing_recheck(&volume->store));
    TRY(held_record_of(volume->keyring, &held));
    version_header(version, &header);
    const struct adoption *adoption = record_adoption(&held.record, header.principal);

    *out = malloc(capacity);
    if (!*out)
        return -ENOMEM;
    struct writer names = writer_of(*out, capacity);

    writer_name(&names, header.principal);
    writer_name(&names, adoption ? adoption->adopter : header.principal);
    writer_name(&names, is_marked(header.principal, mark) ? header.principal
                                                          : name_writer(&held.record, mark));
    *size = names.size;
    return 0;
}

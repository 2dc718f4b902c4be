#include "ganesha-fsal/usage/updates.h"

#include "ganesha-fsal/kept.h"
#include "ganesha-fsal/usage/dir_size.h"
#include "ganesha-fsal/usage/opens.h"
#include "ganesha-fsal/usage/users.h"
#include "ganesha-fsal/usage/walk.h"

#include <utlist.h>

/* One body, before an update or after it. */
struct standing {
    int64_t bytes;
    int64_t names;
};

static struct charge charge_of_named(struct standing body)
{
    return body.names > 0 ? (struct charge){body.bytes + (body.names - 1) * CHARGE_NAME_BYTES, 1}
                          : (struct charge){0};
}

static int64_t nameless_bytes_of(struct standing body)
{
    return body.names > 0 ? 0 : body.bytes;
}

static void add_named(struct usage_pass *pass, struct standing old, struct standing new)
{
    struct charge change = charge_of_named(new);

    charge_subtract(&change, charge_of_named(old));
    charge_add(&pass->change, change);
    pass->growth_bytes += change.bytes;
    pass->grown += change.bytes > 0;
    pass->shrunk += change.bytes < 0;
}

static void add_directories(struct usage_pass *pass, int64_t count)
{
    pass->change.bytes += count * CHARGE_INODE_BYTES;
    pass->growth_bytes += count * CHARGE_INODE_BYTES;
}

static int add_nameless(struct usage_pass *pass, struct handle *body, struct standing old,
                        struct standing new)
{
    struct nameless_change *change = gsh_malloc(sizeof *change);

    *change = (struct nameless_change){handle_key(body), .bytes = nameless_bytes_of(new)};
    LL_PREPEND(pass->nameless, change);
    if (opens_pin(change->key)) {
        pass->growth_bytes += nameless_bytes_of(new) - nameless_bytes_of(old);
        return 0;
    }
    /* It is about to vanish, and until then nothing would count what it has gained. */
    return old.names == 0 && new.bytes > old.bytes ? -ESTALE : 0;
}

static int add_existing(struct usage_pass *pass, struct handle *body, int64_t old_bytes,
                        int64_t new_bytes, int names_gained)
{
    uint32_t names;

    if (old_bytes == new_bytes && !names_gained)
        return 0;
    TRY(kept_count_names_here(body, &names));
    const struct standing old = {old_bytes, names};
    const struct standing new = {new_bytes, old.names + names_gained};

    add_named(pass, old, new);
    return old.names > 0 && new.names > 0 ? 0 : add_nameless(pass, body, old, new);
}

static int64_t bytes_of(const struct header *header, uint32_t dir_blocks)
{
    return charge_of_body(header->blocks, header->spill_bytes) + (int64_t)dir_blocks * BLOCK_BYTES;
}

/* `entries` are the new names in `directory`, whose body this is unless there are none. */
static int add_staged(struct usage_pass *pass, struct staged *object, int names_gained,
                      struct handle *directory, unsigned entries)
{
    TRY(dir_size_read(object));
    TRY(dir_size_add_names(object, directory, entries));
    return add_existing(pass, object->body,
                        bytes_of(&object->old_header, object->dir_size.blocks_before),
                        bytes_of(&object->header, object->dir_size.blocks), names_gained);
}

static int add_new(struct usage_pass *pass, struct staged *object, int names, unsigned entries)
{
    TRY(dir_size_add_names(object, NULL, entries));
    add_named(pass, (struct standing){0},
              (struct standing){bytes_of(&object->header, object->dir_size.blocks), names});
    return 0;
}

static int add_unstaged_victim(struct usage_pass *pass, struct handle *body)
{
    struct facts facts;
    int64_t bytes;

    TRY(walk_charge_of(body, &facts, &bytes));
    return add_existing(pass, body, bytes, bytes, -1);
}

int updates_charge_transaction(struct transaction *transaction, const struct name_change *change)
{
    struct usage_pass *pass = &transaction->usage;
    /* A rename from one name of a file to another changes neither. */
    const struct party victim = handle_same(change->subject.object, change->victim.object)
                                    ? (struct party){0}
                                    : change->victim;

    if (!transaction->object_count)
        return transaction->created ? users_check_volumes(change->to.object) : 0;
    for (unsigned i = 0; i < transaction->object_count; i++) {
        struct staged *object = transaction->objects[i];
        const bool gains =
            change->kind == NAME_LINK && handle_same(object->body, change->subject.body);
        const bool has_entry = handle_same(object->body, change->to.body) && !change->victim.object;

        TRY(add_staged(pass, object, gains - handle_same(object->body, victim.body),
                       change->to.object, has_entry));
    }
    if (victim.body && !transaction_find(transaction, victim.body))
        TRY(add_unstaged_victim(pass, victim.body));
    if (transaction->created)
        TRY(add_new(pass, transaction->created, 1, 0));
    add_directories(pass,
                    (change->kind == NAME_CREATE_DIRECTORY) - handle_is_directory(victim.object));
    return quota_begin(pass, transaction->objects[0]->header.volume_id, &transaction->number);
}

int updates_charge_batch(struct batch *batch)
{
    const struct manifest *manifest = batch->manifest;
    unsigned entries[BATCH_OBJECTS_MAX] = {0};
    int gains[BATCH_OBJECTS_MAX];

    manifest_count_gains(manifest, gains);
    for (const struct manifest_name *name = manifest->names;
         name < manifest->names + manifest->name_count; name++)
        entries[name->directory] += name->before == BATCH_NOBODY && name->after != BATCH_NOBODY;
    for (unsigned i = 0; i < manifest->object_count; i++) {
        struct batch_item *item = &batch->items[i];

        if (item->is_new)
            TRY(add_new(&batch->usage, &item->staged, gains[i], entries[i]));
        else
            TRY(add_staged(&batch->usage, &item->staged, gains[i], item->object, entries[i]));
        if (item->is_directory)
            add_directories(&batch->usage, gains[i]);
    }
    return quota_begin(&batch->usage, members_volume_id(batch->volume), &batch->claim.number);
}

#include "tools/repair/salvage.h"

#include "client-module/volume/update/txn.h"
#include "object/extensions.h"

#include <sys/param.h>

struct copying {
    struct rescue *rescue;
    const struct stat *stat;
    struct destination *destination;
    struct object *copy; /* NULL until there is something to put in it */
    struct inspection inspection;
    bool even_if_sound;
    bool had_rules;
};

static void copying_close(struct copying *copying)
{
    inspection_close(&copying->inspection);
    if (copying->copy)
        object_release(copying->copy);
}

int salvage_write(struct object *file, uint64_t offset, struct span data)
{
    struct store *store = &file->volume->store;

    for (size_t done = 0; done < data.size; done += STORE_IO_BYTES_MAX) {
        size_t size = MIN(data.size - done, (size_t)STORE_IO_BYTES_MAX);
        struct store_write write = {
            .object = &file->base,
            .extent_count = 1,
            .extents = {{offset + done, .data = span_of(data.data + done, size)}},
        };

        TRY(update_queue_write_now(store, &write));
    }
    return 0;
}

static int start_copy(struct copying *copying)
{
    struct store_new what = stored_new((copying->stat->st_mode & S_IFMT) | S_IRUSR | S_IWUSR);
    char target[LINK_TARGET_BYTES_MAX + 1] = "";
    struct span found;

    if (copying->copy)
        return 0;
    if (S_ISLNK(what.type)) {
        TRY(extensions_target(copying->inspection.extensions, &found));
        memcpy(target, found.data, found.size);
    }
    what.target = target;
    what.rdev = copying->stat->st_rdev;
    return rescue_create(copying->rescue, &what, copying->destination, &copying->copy);
}

static int copy_blocks(void *context, uint64_t first, size_t count, const uint8_t *plain)
{
    struct copying *copying = context;
    const uint64_t offset = first * BLOCK_BYTES;
    const uint64_t rest = copying->stat->st_size - offset;

    TRY(start_copy(copying));
    return salvage_write(copying->copy, offset, span_of(plain, MIN(count * BLOCK_BYTES, rest)));
}

/* A program with holes in it must not run as its owner, and no rules protect the copy. */
static int copy_attributes(struct edit *edit, const void *argument)
{
    const struct copying *copying = argument;
    const struct stat *stat = copying->stat;
    struct store_change change = {
        .fields = STORE_MODE | STORE_UID | STORE_GID | STORE_ATIME | STORE_MTIME,
        .mode = stat->st_mode & (copying->had_rules ? S_IRWXU : ACCESSPERMS),
        .uid = stat->st_uid,
        .gid = stat->st_gid,
        .atime = stat->st_atim,
        .mtime = stat->st_mtim,
    };

    if (copying->inspection.spill_lost)
        change.mode &= ~S_IRWXG;
    if (S_ISREG(stat->st_mode)) {
        TRY(edit_resize(edit, layout_blocks_for(stat->st_size)));
        edit->meta.stat.st_size = stat->st_size;
    }
    edit->meta.extensions = copying->inspection.extensions;
    edit->header.spill_bytes = 0;
    return change_apply(edit, &change);
}

static int ask_for_rules(struct volume *volume, const struct stored_file *original, bool *out)
{
    AUTO(nfs_call_free) struct nfs_call *call = nfs_call_new(volume->store.client, 0);
    struct span guard = {0};

    if (!call)
        return -ENOMEM;
    nfs_putfh(call, &original->fh);
    nfs_getxattr(call, KEY_GUARD, &guard);
    TRY(server_result(nfs_call_run(call)));
    *out = guard.size && guard.data[0];
    return 0;
}

static int list_losses(const struct copying *copying, struct repair_event *event)
{
    const struct inspection *inspection = &copying->inspection;

    for (size_t i = 0; i < inspection->lost.count; i++)
        TRY(stretches_add(
            &event->lost, inspection->lost.all[i].first * BLOCK_BYTES,
            MIN(inspection->lost.all[i].end * BLOCK_BYTES, (uint64_t)copying->stat->st_size)));
    if (inspection->spill_lost)
        event->losses |= repair_spill_losses(copying->stat->st_mode);
    if (copying->had_rules)
        event->losses |= LOSS(RULES);
    return 0;
}

static int copy_file(struct copying *copying, const struct stored_file *original,
                     struct repair_event *event)
{
    struct volume *volume = copying->rescue->volume;
    const struct inspection *inspection = &copying->inspection;

    if (original->version->has_sealed_ranges)
        return -EKEYREJECTED;
    TRY(ask_for_rules(volume, original, &copying->had_rules));
    TRY(inspection_run(&copying->inspection, volume, original));
    if (inspection->closed)
        return -EKEYREJECTED;
    if (!inspection_found_damage(inspection) && !copying->even_if_sound)
        return REPAIR_CHANGED;
    TRY(list_losses(copying, event));
    if ((event->losses & LOSS(CONTENTS)) ||
        (!copying->copy && inspection->lost.count && !inspection->extensions.size)) {
        event->action = REPAIR_REMOVED;
        return rescue_log(copying->rescue, event);
    }
    TRY(start_copy(copying));
    TRY(txn_update(copying->copy, copy_attributes, copying));
    return rescue_finish(copying->rescue, event, copying->destination);
}

int salvage_file(struct rescue *rescue, const struct stored_file *original, bool even_if_sound,
                 struct repair_event *event, struct destination *out)
{
    SCOPED(copying_close)
    struct copying copying = {rescue, &original->version->meta.stat, out,
                              .even_if_sound = even_if_sound};
    int result;

    if (S_ISREG(copying.stat->st_mode))
        copying.inspection = (struct inspection){.take = copy_blocks, .context = &copying};
    result = copy_file(&copying, original, event);
    if (result == 0)
        event->saved_as = out->path;
    /* If this fails too, the next run removes it. */
    if (result < 0 && result != -ETIMEDOUT && copying.copy)
        (void)!rescue_remove(rescue, out);
    return result;
}

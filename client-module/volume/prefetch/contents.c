/*
 * The lease says which version the server has, so no header need come with the bytes. Without one
 * a mismatch proves nothing, and so it raises no alarm.
 */
#include "client-module/volume/prefetch/contents.h"

#include <assert.h>
#include <sys/param.h>
#include <utlist.h>

#include "client-module/volume/cached/save.h"
#include "client-module/volume/cached/supply.h"

enum {
    FILES_PER_CALL = NFS_CALL_OPS_MAX / 2,
    BYTES_PER_CALL = 512 * 1024, /* so that the first files need not wait for the last */
};

struct contents_call {
    struct nfs_call *call;
    size_t count;
    size_t bytes;
    struct object *files[FILES_PER_CALL]; /* held, as are the versions */
    struct version *versions[FILES_PER_CALL];
    struct span bodies[FILES_PER_CALL];
    struct contents_call *prev, *next;
};

bool contents_claim(struct object *file, const struct version *version)
{
    WITH_LOCK(&file->volume->lock);

    if (!S_ISREG(version->meta.stat.st_mode) || !version->blocks ||
        version->blocks > SMALL_FILE_BLOCKS || version->has_sealed_ranges || !version->seals_hold ||
        file->fetched_edits == file->outside_edits)
        return false;
    file->fetched_edits = file->outside_edits;
    return true;
}

static bool may_read(struct object *file)
{
    WITH_LOCK(&file->volume->lock);

    return !file->draft && file->fh.size && lease_allows(file, LEASE_MAY_READ);
}

static int accept_body(struct view *view, struct span body)
{
    const uint64_t blocks = view->version->blocks;

    for (unsigned level = layout_height(blocks) + 1; level-- > 0;) {
        for (uint64_t index = 0; index <= layout_index(level, blocks - 1); index++) {
            const uint8_t *entry;

            TRY(view_entry(view, level, index, &entry));
            const struct place place =
                layout_place(level, level ? index : run_of(index, entry).first);
            const size_t at = MIN(place.at * BLOCK_BYTES, body.size);
            const struct span stored = span_of(body.data + at, body.size - at);

            if (!entry_is_hole(entry))
                TRY(level ? view_accept_page(view, level, index, stored)
                          : view_accept_block(view, index, entry, stored));
        }
    }
    return 0;
}

static void finish(struct volume *volume, struct contents_call *sent)
{
    const struct view_env quiet = {volume->keyring, .cache = volume->env.cache};
    const size_t answered =
        nfs_call_wait(sent->call) == 0 ? sent->count : nfs_call_succeeded(sent->call) / 2;

    for (size_t i = 0; i < sent->count; i++) {
        SCOPED(view_close)
        struct view view = {&quiet, sent->files[i], .version = sent->versions[i]};

        if (i < answered && sent->bodies[i].size && accept_body(&view, sent->bodies[i]) == 0)
            cached_save_fetched(view.object, view.version,
                                &(struct source_range){.data = sent->bodies[i]}, 1);
        object_release(sent->files[i]);
    }
    nfs_call_free(sent->call);
    free(sent);
}

/* The last call if it has room, or else a new one. NULL if out of memory. */
static struct contents_call *call_with_room(struct volume *volume, struct contents_call **calls)
{
    struct contents_call *last = *calls ? (*calls)->prev : NULL;

    assert(last || !*calls);
    if (last && last->count < FILES_PER_CALL && last->bytes < BYTES_PER_CALL)
        return last;
    struct contents_call *added = calloc(1, sizeof *added);

    if (added)
        added->call = nfs_call_new(volume->store.client, NFS_CALL_CHUNKS);
    if (!added || !added->call) {
        free(added);
        return NULL;
    }
    if (last)
        nfs_call_send(last->call);
    DL_APPEND(*calls, added);
    return added;
}

static bool is_on_disk(struct object *file, struct version *version)
{
    SCOPED(view_close)
    struct view view = {&file->volume->env, file, .version = version_hold(version)};
    const uint8_t *block;

    cached_supply(&view, (struct want){WANT_BLOCKS, 0, version->blocks});
    for (uint64_t index = 0; index < version->blocks; index++)
        if (view_block(&view, index, &block) < 0)
            return false;
    return true;
}

/* Returns how many bytes it has asked for, or has found on the disk. */
static size_t add_file(struct volume *volume, const uint8_t *id, struct contents_call **calls)
{
    AUTO(object_release) struct object *file = object_find(volume, id);
    AUTO(version_release) struct version *version = file ? object_version(file, INT64_MIN) : NULL;

    if (!version || !may_read(file) || !contents_claim(file, version))
        return 0;
    const size_t bytes = layout_end(version->blocks).at * BLOCK_BYTES;
    struct contents_call *call = is_on_disk(file, version) ? NULL : call_with_room(volume, calls);

    if (!call)
        return bytes;
    const struct nfs_fh fh = object_handle(file);

    nfs_putfh(call->call, &fh);
    nfs_read(call->call, 0, bytes, &call->bodies[call->count]);
    call->files[call->count] = TAKE(file);
    call->versions[call->count++] = TAKE(version);
    call->bytes += bytes;
    return bytes;
}

void contents_fetch(struct volume *volume, const struct dir_entry *entries, size_t count,
                    size_t bytes)
{
    struct contents_call *calls = NULL;
    size_t asked = 0;

    for (size_t i = 0; i < count && asked < bytes; i++)
        if (S_ISREG(entries[i].type))
            asked += add_file(volume, entries[i].id, &calls);
    if (calls)
        nfs_call_send(calls->prev->call);
    for (struct contents_call *next; calls; calls = next) {
        next = calls->next;
        finish(volume, calls);
    }
}

#include "ganesha-fsal/published/folder.h"

#include "ganesha-fsal/journal/journal.h"
#include "ganesha-fsal/reserved.h"
#include "ganesha-fsal/whole_file.h"

#define FOLDER_MODE 0755

static int make(struct handle *volume, struct handle **out)
{
    SCOPED(lock_set_release) struct lock_set lock = {0};

    lock_set_add(&lock, handle_key(volume));
    lock_set_take(&lock, LOCK_ALONE);
    WITH_GATE(journal_gate(journal_current()));

    TRY(below_lookup_if_present(volume, PUBLISHED_NAME, out));
    if (!*out)
        TRY(below_mkdir(volume, PUBLISHED_NAME, FOLDER_MODE, out));
    return below_sync_on_ceph(volume, NULL);
}

int folder_open(struct handle *volume, struct folder *out)
{
    AS_SERVER;

    TRY(below_lookup_if_present(volume, PUBLISHED_NAME, &out->handle));
    if (!out->handle) {
        TRY(make(volume, &out->handle));
        handle_invalidate(volume, FSAL_UP_INVALIDATE_CACHE);
    }
    if (!handle_is_directory(out->handle))
        return -ENOTDIR;
    lock_set_add(&out->lock, handle_key(out->handle));
    lock_set_take(&out->lock, LOCK_ALONE);
    return 0;
}

void folder_close(struct folder *folder)
{
    lock_set_release(&folder->lock);
    if (folder->handle)
        handle_invalidate(folder->handle, FSAL_UP_INVALIDATE_CACHE);
    for (size_t i = 0; i < folder->gone_count; i++) {
        handle_forget(folder->gone[i]);
        handle_release(folder->gone[i]);
    }
    gsh_free(folder->gone);
    handle_release(folder->handle);
}

static void note_gone(struct folder *folder, struct handle *file)
{
    folder->gone = gsh_realloc(folder->gone, (folder->gone_count + 1) * sizeof(struct handle *));
    folder->gone[folder->gone_count++] = handle_hold(file);
}

int folder_read(struct folder *folder, const char *name, uint8_t *bytes, size_t *size)
{
    AUTO(handle_release) struct handle *file = NULL;
    AS_SERVER;

    return below_read_file(folder->handle, name, &file, bytes, size);
}

static int replace(struct folder *folder, const char *name, struct handle *old, struct span bytes)
{
    SCOPED(whole_file_clear) struct whole_file file = {0};

    TRY(whole_file_write(&file, folder->handle, PUBLISHED_NAME, bytes, false));
    WITH_GATE(journal_gate(journal_current()));

    TRY(whole_file_make_way(folder->handle, name, old));
    TRY(whole_file_install(&file, folder->handle, name));
    if (old)
        note_gone(folder, old);
    return 0;
}

int folder_put_index(struct folder *folder, struct span bytes)
{
    AUTO(handle_release) struct handle *old = NULL;
    AS_SERVER;

    TRY(below_lookup_if_present(folder->handle, PUBLISHED_INDEX_NAME, &old));
    return replace(folder, PUBLISHED_INDEX_NAME, old, bytes);
}

/* Or else a sweep could take it for a stray, before the index that names it has come. */
static int renew(struct handle *segment)
{
    WITH_GATE(journal_gate(journal_current()));

    TRY(below_touch(segment));
    handle_invalidate(segment, FSAL_UP_INVALIDATE_ATTRS);
    return below_sync_on_ceph(segment, NULL);
}

int folder_put_segment(struct folder *folder, const char *name, struct span bytes)
{
    AUTO(handle_release) struct handle *old = NULL;
    AS_SERVER;

    TRY(below_lookup_if_present(folder->handle, name, &old));
    const int is_sound = old ? whole_file_holds(old, bytes) : 0;

    /* There it cannot be replaced in one step, and it may only be out of reach for now. */
    if (is_sound < 0 && on_ceph())
        return is_sound;
    return is_sound > 0 ? renew(old) : replace(folder, name, old, bytes);
}

static int add_size(struct handle *folder, const char *name, struct handle *file, void *total)
{
    struct facts facts;

    (void)folder, (void)name;
    TRY(below_facts(file, &facts));
    *(uint64_t *)total += (layout_blocks_for(facts.size) + 1) * BLOCK_BYTES;
    return 0;
}

int folder_measure(struct folder *folder, uint64_t *out)
{
    AS_SERVER;

    *out = 0;
    return below_list(folder->handle, add_size, out);
}

int folder_check(struct folder *folder, const struct published_index *index)
{
    AS_SERVER;

    for (unsigned i = 0; i < index->segment_count; i++) {
        AUTO(handle_release) struct handle *file = NULL;
        char name[SEGMENT_NAME_BYTES];
        struct facts facts;

        segment_spell(index->segments[i].digest, name);
        TRY(below_lookup(folder->handle, name, NULL, &file));
        TRY(below_facts(file, &facts));
        if (facts.size != (uint64_t)index->segments[i].count * PUBLISHED_ENTRY_BYTES)
            return -ENOENT;
    }
    return 0;
}

struct sweep {
    struct folder *folder;
    const struct published_index *index;
    const struct published_index *earlier;
    time_t made_before;
};

static bool is_older(struct handle *file, time_t moment)
{
    SCOPED(fsal_release_attrs) struct fsal_attrlist attrs;

    fsal_prepare_attrs(&attrs, ATTR_MTIME);
    return result_of(CALL_BELOW(file, getattrs, &attrs)) == 0 && attrs.mtime.tv_sec < moment;
}

static int sweep_file(struct handle *folder, const char *name, struct handle *file, void *argument)
{
    const struct sweep *sweep = argument;
    uint8_t digest[DIGEST_BYTES];

    if (segment_unspell(name, digest) < 0 || published_index_names(sweep->index, digest) ||
        !(published_index_names(sweep->earlier, digest) || is_older(file, sweep->made_before)))
        return 0;
    TRY(below_unlink(folder, name, file));
    note_gone(sweep->folder, file);
    return 0;
}

int folder_sweep(struct folder *folder, const struct published_index *index,
                 const struct published_index *earlier, time_t age_seconds)
{
    AS_SERVER;
    WITH_GATE(journal_gate(journal_current()));

    return below_list(folder->handle, sweep_file,
                      &(struct sweep){folder, index, earlier, time(NULL) - age_seconds});
}

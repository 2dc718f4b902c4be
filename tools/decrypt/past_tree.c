#include "tools/decrypt/past_tree.h"

#include "common/files.h"
#include "tools/decrypt/stored_copy.h"

#include <stdio.h>
#include <sys/param.h>

static int from_catalog(int result)
{
    return result == DATABASE_DAMAGED ? CATALOG_DAMAGED : result;
}

/* Returns 1 if the name has changed since the snapshot, or lies on the way to a change. */
static int find_row(struct past_tree *past, struct copy_node directory, const char *name,
                    struct past_entry *out)
{
    return directory.id ? from_catalog(catalog_find_entry(past->catalog, directory.id, name,
                                                          past->snapshot.number, out))
                        : 0;
}

/* For a name that has no row. */
static int find_unchanged(const struct past_tree *past, struct copy_node directory,
                          const char *name, struct copy_node *out)
{
    struct copy_node present;
    int64_t born;

    TRY(moved_find_live(directory, name, &present, &born));
    if (born >= past->snapshot.number) {
        copy_node_close(&present);
        return -ENOENT;
    }
    *out = present;
    return 0;
}

static int open_kept(const struct past_tree *past, int64_t id)
{
    AUTO_CLOSE int kept = directory_open_at(past->history, KEPT_NAME);

    return kept < 0 ? kept : file_open_regular(kept, snapshot_spell(id).text);
}

static struct copy_node find_by_id(struct past_tree *past, struct past_entry entry)
{
    const int kept = entry.is_directory ? -ENOENT : open_kept(past, entry.id);

    if (kept >= 0)
        return (struct copy_node){kept, .id = entry.id};
    const struct copy_node moved = moved_find(&past->moved, entry.id);

    if (moved.fd >= 0)
        return moved;
    return (struct copy_node){is_damage(kept) ? moved.fd : kept, entry.is_directory, entry.id};
}

static int past_find(struct copy_tree *tree, struct copy_node directory, const char *name,
                     struct copy_node *out)
{
    struct past_tree *past = (struct past_tree *)tree;
    struct past_entry entry;
    const int has_row = find_row(past, directory, name, &entry);

    if (has_row <= 0)
        return has_row ?: find_unchanged(past, directory, name, out);
    if (!entry.id)
        return -ENOENT;
    if (moved_find_live(directory, name, out, &(int64_t){0}) == 0) {
        if (out->id == entry.id)
            return 0;
        copy_node_close(out);
    }
    *out = find_by_id(past, entry);
    return 0;
}

static int add_name(FILE *to, const char *name)
{
    return fwrite(name, strlen(name) + 1, 1, to) == 1 ? 0 : -ENOMEM;
}

static int list_unchanged(struct past_tree *past, struct copy_node directory, FILE *to)
{
    SCOPED(dir_names_clear) struct dir_names live = {0};

    TRY(directory.fd < 0 ? 0 : dir_names_read(directory.fd, &live));
    for (const char *name; (name = dir_names_next(&live));) {
        SCOPED(copy_node_close) struct copy_node node = COPY_NODE_CLOSED;
        const int has_row = find_row(past, directory, name, &(struct past_entry){0});

        TRY(has_row);
        if (!has_row && find_unchanged(past, directory, name, &node) != -ENOENT)
            TRY(add_name(to, name));
    }
    return 0;
}

/* It asks for the names of all snapshots, so that no one query has many rows to pass over. */
static int list_changed(struct past_tree *past, struct copy_node directory, FILE *to)
{
    char name[256] = "";
    int found = 0;

    while (directory.id &&
           (found = catalog_next_name(past->catalog, directory.id, 0, INT64_MAX, name)) > 0) {
        struct past_entry entry = {0};

        TRY(find_row(past, directory, name, &entry));
        TRY(entry.id ? add_name(to, name) : 0);
    }
    return from_catalog(found);
}

static int past_list(struct copy_tree *tree, struct copy_node directory, struct dir_names *out)
{
    struct past_tree *past = (struct past_tree *)tree;
    FILE *to = open_memstream(&out->bytes, &out->size);

    if (!to)
        return -ENOMEM;
    const int result = list_unchanged(past, directory, to) ?: list_changed(past, directory, to);

    return fclose(to) ? -ENOMEM : result;
}

static int past_read_header(struct copy_source *copy, uint8_t *out)
{
    struct past_tree *past = (struct past_tree *)copy->tree;
    struct past_state state;

    /* A saved header would only make what this user may not read seem lost. */
    if (copy->body == -EACCES)
        return -EACCES;
    const int has_row = copy->node.id ? catalog_find_state(past->catalog, copy->node.id,
                                                           past->snapshot.number, &state)
                                      : 0;

    if (has_row <= 0)
        return from_catalog(has_row) ?: copy_live_tree.read_header(copy, out);
    copy->is_header_saved = true;
    memcpy(out, state.header, state.header_size);
    return (int)state.header_size ?: -ENODATA;
}

/* Where the catalog is damaged, the live places stand in: the header tells if they are right. */
static int look_up_chunk(struct past_tree *past, int64_t id, uint64_t first)
{
    if (id && past->chunk.id == id && past->chunk.first == first)
        return 0;
    const int result = catalog_find_slots(past->catalog, id, past->snapshot.number, first,
                                          CHUNK_PLACES, past->chunk.slots);
    const bool is_known = result == 0 || result == DATABASE_DAMAGED;

    past->chunk.id = is_known ? id : 0;
    past->chunk.first = first;
    return is_known ? 0 : result;
}

/* How many places from the first on lie together in one file. */
static size_t measure_run(const int64_t *slots, size_t count)
{
    size_t run = 1;

    while (run < count &&
           (slots[0] < 0 ? slots[run] == slots[0]
                         : slots[run] == slots[0] + (int64_t)run && slots[run] % PACK_SLOTS))
        run++;
    return run;
}

static ssize_t read_pack(const struct past_tree *past, int64_t slot, size_t skip, uint8_t *out,
                         size_t size)
{
    char name[sizeof PACK_PREFIX + SNAPSHOT_DIGITS];

    (void)snprintf(name, sizeof name, PACK_PREFIX "%s", snapshot_spell(slot / PACK_SLOTS).text);
    AUTO_CLOSE int pack = file_open_regular(past->history, name);

    return copy_read_file(pack, out, size, (off_t)(slot % PACK_SLOTS * BLOCK_BYTES + skip));
}

/* What is missing reads as zeros, which fail verification unless they belong there. */
static ssize_t past_read_body(const struct copy_source *copy, uint8_t *out, size_t size,
                              off_t offset)
{
    struct past_tree *past = (struct past_tree *)copy->tree;
    const uint64_t place = offset / BLOCK_BYTES;
    const size_t skip = offset % BLOCK_BYTES;
    const size_t index = place % CHUNK_PLACES;
    const int64_t *slots = past->chunk.slots + index;

    TRY(look_up_chunk(past, copy->node.id, place - index));
    size = MIN(size, measure_run(slots, CHUNK_PLACES - index) * BLOCK_BYTES - skip);
    const ssize_t got = *slots == SLOT_ZEROS  ? 0
                        : *slots == SLOT_LIVE ? copy_live_tree.read_body(copy, out, size, offset)
                                              : read_pack(past, *slots, skip, out, size);

    if (got > 0 || (got < 0 && !is_damage((int)got)))
        return got;
    memset(out, 0, size);
    return (ssize_t)size;
}

int past_tree_open(int root, const char *name, struct past_tree *out)
{
    out->tree = (struct copy_tree){past_find, past_list, past_read_header, past_read_body};
    out->moved.root = root;
    const int result = catalog_open_stored(root, &out->history, &out->catalog);

    if (result == -ENOTDIR || result == -ELOOP || (result == -ENOENT && out->history >= 0))
        return CATALOG_DAMAGED;
    return from_catalog(result ?: catalog_find_snapshot(out->catalog, name, &out->snapshot));
}

/* By way of their encoding, whose reader checks each field, their order and their number. */
int past_tree_list_snapshots(struct past_tree *past, struct snapshot_list *out)
{
    struct snapshot snapshot;
    int found;

    while ((found = catalog_next_snapshot(past->catalog, snapshot_list_last(out), &snapshot)) > 0) {
        uint8_t bytes[SNAPSHOT_BYTES_MAX];
        struct writer value = writer_of(bytes, sizeof bytes);

        snapshot_encode(&value, &snapshot);
        TRY(snapshot_list_add(out, writer_span(&value)));
    }
    return from_catalog(found);
}

void past_tree_close(struct past_tree *past)
{
    moved_close(&past->moved);
    database_close_scoped(&past->catalog);
    close_scoped(&past->history);
}

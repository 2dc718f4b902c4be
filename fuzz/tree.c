/*
 * Tree pages, blocks and buckets together: a file or directory is read through a store, and then
 * changed. A holder of the key may have written any page, and the server may have changed any.
 * Input: a part with the object's type and size and the change to make, and a part for each patch.
 */
#include "client-module/store/update_queue.h"
#include "client-module/volume/lease/opens.h"
#include "client-module/volume/volume.h"
#include "fuzz/fuzz.h"
#include "fuzz/keys.h"
#include "fuzz/server.h"
#include "object/bucket.h"

#include <fcntl.h>
#include <string.h>
#include <sys/param.h>

#define CHILD_NAME "child"

enum change {
    CHANGE_TRUNCATE,
    CHANGE_WRITE,
    CHANGE_PUNCH,
    CHANGE_COUNT
};

enum {
    BY_SERVER = 0x80, /* with a patch's level */
    READ_BLOCKS = 2,
    WINDOWS_MAX = 4,
};

static const uint8_t child_id[OBJECT_ID_BYTES] = {1};
static const uint8_t zeros[BLOCK_BYTES];

struct trial {
    struct forged *child;
    bool well_made; /* the key holder wrote only blocks */
    bool untouched; /* by the server */
    struct store *store;
    struct store_object *object;
};

static void trial_close(struct trial *trial)
{
    if (trial->object)
        trial->store->ops->release(trial->store, trial->object);
    if (trial->store)
        trial->store->ops->free(trial->store);
}

static struct span bucket_with_child(mode_t type)
{
    struct dir_entry entry = {.type = type, .name = CHILD_NAME};
    uint8_t *block = scratch(BLOCK_BYTES);

    memcpy(entry.id, child_id, OBJECT_ID_BYTES);
    REQUIRE(bucket_insert(block, &entry) == 0);
    entry = (struct dir_entry){UINT64_MAX, {2}, S_IFREG, "other"};
    REQUIRE(bucket_insert(block, &entry) == 0);
    return span_of(block, 80);
}

static int open_child(struct trial *trial)
{
    const struct store_settings settings = {INT32_MAX, 1 << 20};
    const struct keyring *keyring = fuzz_volume()->keyring;
    struct forged *root = forge_begin(keyring_facts(keyring).root_id, S_IFDIR, 1);
    struct store_found found;
    struct fault fault;

    struct patch entries = {.bytes = bucket_with_child(trial->child->meta.stat.st_mode)};
    REQUIRE(forge_finish(root, &entries, 1) == 0);
    REQUIRE(volume_open(server_start(root, trial->child), SERVER_VOLUME_NAME, keyring, NULL,
                        &settings, &trial->store, &fault) == 0);
    int result = trial->store->ops->lookup(trial->store, trial->store->root, CHILD_NAME,
                                           STORE_AGE_NOW, &found);
    REQUIRE(result == 0 || !trial->well_made);
    trial->object = result < 0 ? NULL : found.object;
    return result;
}

static bool is_refusal(int result)
{
    return result == STORE_DAMAGED || result == -EIO;
}

/* Only damage makes a read fail, and no damage makes one lie. */
static int read_at(const struct trial *trial, uint64_t first)
{
    const uint64_t size = trial->child->meta.stat.st_size;
    const size_t wanted = (size_t)READ_BLOCKS * BLOCK_BYTES;
    uint8_t *bytes = scratch(wanted);
    size_t got;
    int result = trial->store->ops->read(trial->store, trial->object, first * BLOCK_BYTES, wanted,
                                         bytes, &got);

    REQUIRE(result == 0 || !trial->well_made || (is_refusal(result) && !trial->untouched));
    TRY(result);
    REQUIRE(got == MIN(wanted, size - MIN(size, first * BLOCK_BYTES)));
    for (size_t at = 0; trial->well_made && at < got; at += BLOCK_BYTES)
        REQUIRE(memcmp(bytes + at, forged_block(trial->child, first + at / BLOCK_BYTES) ?: zeros,
                       MIN(BLOCK_BYTES, got - at)) == 0);
    return 0;
}

/* A program that copies only what SEEK_DATA finds must not lose a block. */
static void seek_from(const struct trial *trial, uint64_t first)
{
    const struct forged *child = trial->child;
    uint64_t found = UINT64_MAX;
    int result = trial->store->ops->seek(trial->store, trial->object, SEEK_DATA,
                                         first * BLOCK_BYTES, &found);

    for (size_t i = 0; trial->well_made && !is_refusal(result) && i < child->item_count; i++)
        if (child->items[i].level == 0 && child->items[i].index >= first)
            REQUIRE(result == 0 && found <= child->items[i].index * BLOCK_BYTES);
    result = trial->store->ops->seek(trial->store, trial->object, SEEK_HOLE, first * BLOCK_BYTES,
                                     &found);
    if (trial->well_made && result == 0 && found < (uint64_t)child->meta.stat.st_size)
        REQUIRE(!forged_block(trial->child, found / BLOCK_BYTES));
}

static int open_file(const struct trial *trial)
{
    const struct store_ops *ops = trial->store->ops;
    AUTO(volume_open_free) struct store_open *open = ops->open_new(trial->store, R_OK);
    AUTO_FREE uint8_t *names = NULL;
    size_t size;

    TRY(ops->open(trial->store, trial->object, open, true));
    if (ops->was_writable(trial->store, trial->object, 0, 1))
        REQUIRE(trial->child->guard.size > 2 * sizeof(uint64_t));
    TRY(ops->getxattr(trial->store, trial->object, STORE_AGE_ANY, NULL, &names, &size));
    touch(span_of(names, size));
    return 0;
}

static int change_file(const struct trial *trial, enum change change, uint64_t offset)
{
    const struct store_ops *ops = trial->store->ops;
    struct store_write write = {trial->object, .extent_count = 1,
                                .extents = {{offset, .data = span_of(zeros, sizeof zeros)}}};

    if (change == CHANGE_TRUNCATE)
        return ops->change(trial->store, trial->object,
                           &(struct store_change){STORE_SIZE, .size = offset});
    if (change == CHANGE_PUNCH)
        return ops->fallocate(trial->store, trial->object,
                              FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, offset,
                              (uint64_t)3 * BLOCK_BYTES);
    return update_queue_write_now(trial->store, &write);
}

static int list(const struct trial *trial)
{
    uint64_t cookie = 0;

    for (int window = 0; window < WINDOWS_MAX; window++) {
        SCOPED(store_listing_clear) struct store_listing listing = {0};

        TRY(trial->store->ops->list(trial->store, trial->object, cookie, &listing));
        if (listing.at_end)
            break;
        /* Otherwise a reader of the directory would ask for ever. */
        REQUIRE(listing.count && listing.entries[listing.count - 1].cookie > cookie);
        cookie = listing.entries[listing.count - 1].cookie;
    }
    return 0;
}

static int use_directory(const struct trial *trial, enum change change)
{
    const struct store_ops *ops = trial->store->ops;
    struct store_new fifo = {S_IFIFO, .initial = store_change_now(STORE_MTIME)};
    struct store_found found;
    int result = list(trial);

    if (ops->lookup(trial->store, trial->object, CHILD_NAME, STORE_AGE_NOW, &found) == 0)
        ops->release(trial->store, found.object);
    if (change == CHANGE_PUNCH)
        return ops->remove(trial->store, trial->object, CHILD_NAME, true);
    TRY(ops->create(trial->store, trial->object, "new", &fifo, &found));
    ops->release(trial->store, found.object);
    return result;
}

static struct patch take_patch(struct reader *in)
{
    struct reader part = reader_of(take_part(in));
    const uint8_t level = take_u8(&part);
    struct patch patch = {level % BY_SERVER % LEVEL_COUNT, .by_server = level & BY_SERVER};

    patch.index = take_u64(&part);
    patch.offset = take_u16(&part);
    patch.bytes = part.rest;
    return patch;
}

int fuzz_one(struct span input)
{
    SCOPED(trial_close) struct trial trial = {.well_made = true, .untouched = true};
    struct reader in = reader_of(input);
    struct reader head = reader_of(take_part(&in));
    const mode_t type = take_u8(&head) % 2 ? S_IFDIR : S_IFREG;
    const uint64_t size = take_u64(&head) % (BLOCKS_MAX * BLOCK_BYTES + 1);
    const enum change change = take_u8(&head) % CHANGE_COUNT;
    const uint64_t offset = take_u64(&head) % ((BLOCKS_MAX - 3) * BLOCK_BYTES);
    struct patch patches[PATCHES_MAX];
    size_t count = 0;
    int result = 0;

    for (; count < PATCHES_MAX && in.rest.size; count++) {
        patches[count] = take_patch(&in);
        trial.well_made &= patches[count].by_server || patches[count].level == 0;
        trial.untouched &= !patches[count].by_server;
    }
    trial.child = forge_begin(child_id, type, size);
    TRY(forge_finish(trial.child, patches, count));
    TRY(open_child(&trial));
    if (S_ISDIR(type))
        return use_directory(&trial, change);
    if (change != CHANGE_TRUNCATE)
        result = open_file(&trial);
    for (const struct patch *patch = patches; patch < patches + count; patch++) {
        const uint64_t first = patch->index << (PAGE_ENTRY_BITS * patch->level);

        seek_from(&trial, first / 2);
        result = read_at(&trial, first) ?: result;
    }
    return change_file(&trial, change, offset) ?: result;
}

static struct writer begin_seed(bool directory, uint64_t blocks, enum change change)
{
    struct writer out = scratch_writer(BLOCK_BYTES);

    writer_u8(&out, directory);
    writer_u64(&out, blocks * BLOCK_BYTES - 1);
    writer_u8(&out, change);
    writer_u64(&out, BLOCK_BYTES + 100);
    return out;
}

static void put_patch(struct writer *out, uint8_t level, uint64_t index, struct span bytes)
{
    end_part(out);
    writer_u8(out, level);
    writer_u64(out, index);
    writer_u16(out, level == LEVEL_EXTENSIONS ? index : 0);
    writer_copy(out, bytes.data, bytes.size);
}

void fuzz_prepare(void)
{
    static const uint64_t lengths[] = {3, 200, 5000, BLOCKS_MAX};
    struct writer out;

    for (size_t i = 0; i < COUNT_OF(lengths); i++) {
        out = begin_seed(false, lengths[i], i % CHANGE_COUNT);
        put_patch(&out, 0, 0, span_of_text("first"));
        put_patch(&out, 0, lengths[i] - 1, span_of_text("last"));
        put_patch(&out, BY_SERVER | i, 0, span_of(zeros, 4));
        seed(&out);
    }
    for (unsigned flags = 0; flags <= EXTENSIONS_SPILLED; flags += EXTENSIONS_SPILLED) {
        out = begin_seed(false, 3, CHANGE_WRITE);
        put_patch(&out, 0, 0, span_of_text("first"));
        put_patch(&out, LEVEL_CLEAR_HEADER, 0, span_of_text("RTNO"));
        put_patch(&out, LEVEL_EXTENSIONS, flags | EXTENSIONS_SEALED, forge_sealed_range(child_id));
        put_patch(&out, BY_SERVER | LEVEL_EXTENSIONS, 0, span_of((uint8_t[17]){1, [16] = 3}, 17));
        seed(&out);
    }
    out = begin_seed(true, 1, 0);
    put_patch(&out, 0, 0, bucket_with_child(S_IFDIR));
    seed(&out);
    /* Empty buckets, of which one side has split again and again. */
    out = begin_seed(true, 129, 0);
    put_patch(&out, 0, 0, span_of("\10", 1));
    for (uint8_t depth = 1; depth <= 8; depth++)
        put_patch(&out, 0, 1 << (depth - 1), span_of(&depth, 1));
    seed(&out);
}

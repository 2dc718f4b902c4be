#include "fuzz/forge.h"

#include "format/digest.h"
#include "fuzz/fuzz.h"
#include "fuzz/keys.h"
#include "object/ciphers.h"
#include "object/extensions.h"
#include "object/sealed.h"
#include "object/spill.h"

#include <sanitizer/asan_interface.h>
#include <string.h>
#include <sys/param.h>

struct forged *forge_begin(const uint8_t id[OBJECT_ID_BYTES], mode_t type, uint64_t size)
{
    const struct keyring *keyring = fuzz_volume()->keyring;
    struct forged *object = scratch(sizeof *object);
    struct header *header = &object->header;

    *header = fuzz_header();
    memcpy(header->object_id, id, OBJECT_ID_BYTES);
    header->blocks = layout_blocks_for(size);
    object->meta.stat = (struct stat){.st_mode = type, .st_nlink = 1, .st_size = (off_t)size};
    header->has_lineage = header->keys[0].is_bound = true;
    REQUIRE(keyring_new_key(keyring, (struct wrapping){header->epoch, id},
                            header->keys[0].wrapped) == 0);
    if (S_ISDIR(type))
        REQUIRE(keyring_new_key(keyring, (struct wrapping){header->epoch, id},
                                object->meta.name_key) == 0);
    return object;
}

static struct item *find(struct forged *object, unsigned level, uint64_t index)
{
    for (struct item *item = object->items; item < object->items + object->item_count; item++)
        if (item->level == level && item->index == index)
            return item;
    return NULL;
}

static struct item *make(struct forged *object, unsigned level, uint64_t index)
{
    struct item *item = find(object, level, index);

    if (!item) {
        item = &object->items[object->item_count++];
        *item = (struct item){level, index, scratch(BLOCK_BYTES), scratch(BLOCK_BYTES)};
    }
    return item;
}

static void apply(const struct patch *patch, uint8_t *to, size_t size)
{
    for (size_t i = 0, at = patch->offset % size; i < patch->bytes.size && at < size; i++, at++)
        to[at] = patch->bytes.data[i] ^ (patch->by_server ? to[at] : 0);
}

/* Stores the item, and enters it in the level above. */
static void seal(struct forged *object, struct block_cipher *cipher, const struct item *item)
{
    uint8_t(*entries)[ENTRY_BYTES] = object->header.top;
    uint8_t(*entry)[ENTRY_BYTES];

    if (item->level < layout_height(object->header.blocks))
        entries = (void *)make(object, item->level + 1, item->index / PAGE_ENTRIES)->plain;
    entry = entries + item->index % PAGE_ENTRIES;
    if (item->level) {
        memcpy(item->stored, item->plain, BLOCK_BYTES);
        REQUIRE(digest_of(span_of(item->stored, BLOCK_BYTES), *entry) == 0);
    } else {
        REQUIRE(block_seal(cipher, item->index, 1, item->plain, item->stored, entry) == 0);
        object->header.keys[0].uses = ++object->header.keys[0].live;
    }
}

static void build_level(struct forged *object, struct block_cipher *cipher, unsigned level,
                        const struct patch *patches, const struct patch *end)
{
    for (const struct patch *patch = patches; patch < end; patch++)
        if (patch->level == level && !patch->by_server)
            apply(patch, make(object, level, patch->index)->plain, BLOCK_BYTES);
    for (size_t i = 0; i < object->item_count; i++)
        if (object->items[i].level == level)
            seal(object, cipher, &object->items[i]);
    for (const struct patch *patch = patches; patch < end; patch++) {
        struct item *item = patch->level == level ? find(object, level, patch->index) : NULL;

        if (item && patch->by_server)
            apply(patch, item->stored, BLOCK_BYTES);
    }
}

static int set_extensions(struct forged *object, const struct patch *patch)
{
    AUTO(page_release) struct page *stored = NULL;
    AUTO(page_release) struct page *padded = NULL;

    object->header.has_sealed_ranges = patch->offset & EXTENSIONS_SEALED;
    if (!(patch->offset & EXTENSIONS_SPILLED)) {
        object->meta.extensions = patch->bytes;
        return 0;
    }
    TRY(spill_seal(fuzz_volume()->keyring, &object->header, patch->bytes, &stored, &padded));
    object->stored_spill = scratch_copy(span_of(stored->data, stored->size));
    return 0;
}

static int patch_header(struct forged *object, const struct patch *patch)
{
    struct writer clear = scratch_writer(HEADER_BYTES_MAX);
    struct span sealed;

    if (patch->level == LEVEL_EXTENSIONS)
        return set_extensions(object, patch);
    if (patch->level != LEVEL_CLEAR_HEADER) {
        apply(patch, (uint8_t *)object->header.top, sizeof object->header.top);
        return 0;
    }
    header_encode(&clear, &object->header);
    apply(patch, clear.data, clear.size);
    return header_decode(span_of(clear.data, clear.capacity), &object->header, &sealed);
}

int forge_finish(struct forged *object, struct patch *patches, size_t count)
{
    const struct keyring *keyring = fuzz_volume()->keyring;
    struct header *header = &object->header;
    const unsigned height = layout_height(header->blocks);
    AUTO(block_cipher_free) struct block_cipher *cipher = NULL;
    AUTO(version_release) struct version *version = NULL;

    REQUIRE(data_key_cipher(keyring, header->object_id, header->keys, 0, &cipher) == 0);
    for (struct patch *patch = patches; patch < patches + count; patch++)
        patch->index %= layout_index(patch->level, MAX(header->blocks, 1) - 1) + 1;
    for (unsigned level = 0; header->blocks && level <= height; level++)
        build_level(object, cipher, level, patches, patches + count);
    for (const struct patch *patch = patches; patch < patches + count; patch++)
        if (patch->level == LEVEL_EXTENSIONS && patch->by_server)
            object->guard = patch->bytes;
        else if (patch->level > height && !patch->by_server)
            TRY(patch_header(object, patch));
    TRY(version_seal(keyring, header, &object->meta, &version));
    object->stored_header = scratch_copy(version->stored);
    return 0;
}

const uint8_t *forged_block(struct forged *object, uint64_t index)
{
    const struct item *item = find(object, 0, index);

    return item ? item->plain : NULL;
}

static void copy_place(struct place place, const uint8_t *stored, uint64_t offset,
                       struct writer *read)
{
    const uint64_t at = place.at * BLOCK_BYTES;

    if (at < offset)
        return;
    if (at - offset < read->capacity)
        memcpy(read->data + (at - offset), stored, BLOCK_BYTES);
    /* The stored file ends with the last place that holds anything. */
    read->size = MAX(read->size, MIN(read->capacity, at - offset + BLOCK_BYTES));
}

struct span forged_read(const struct forged *object, uint64_t offset, size_t size)
{
    const struct place spill = layout_end(object->header.blocks);
    struct writer read = scratch_writer(size);

    REQUIRE(offset % BLOCK_BYTES == 0 && size % BLOCK_BYTES == 0);
    for (const struct item *item = object->items; item < object->items + object->item_count; item++)
        copy_place(layout_place(item->level, item->index), item->stored, offset, &read);
    for (size_t i = 0; i < object->stored_spill.size / BLOCK_BYTES; i++)
        copy_place((struct place){spill.at + i}, object->stored_spill.data + i * BLOCK_BYTES,
                   offset, &read);
    ASAN_POISON_MEMORY_REGION(read.data + read.size, size - read.size);
    return writer_span(&read);
}

struct span forge_sealed_range(const uint8_t id[OBJECT_ID_BYTES])
{
    const struct keyring *keyring = fuzz_volume()->keyring;
    AUTO_SECRET struct secret *secret = secret_random(DIGEST_BYTES);
    struct writer statement = scratch_writer(BLOCK_BYTES);
    struct writer list = scratch_writer(BLOCK_BYTES);
    uint8_t replaced[DIGEST_BYTES];
    struct peer own;
    struct sealed_key key = {
        .first = 1,
        .end = 3,
        .number = 2,
        .state = SEALED_FORMER,
        .made_end = BLOCKS_MAX,
        .owner = FUZZ_PRINCIPAL,
        .reader_count = 1,
        .readers = span_of_text("\3eve"),
        .author = own.public_key,
    };

    REQUIRE(keyring_own_peer(keyring, &own) == 0);
    for (int i = 0; i < 2; i++) {
        REQUIRE(sealed_put_wrapped(keyring, id, key, secret, &list) == 0);
        /* And the key that takes over from it. */
        statement.size = 0;
        sealed_encode_statement(&statement, &key);
        REQUIRE(digest_of(writer_span(&statement), replaced) == 0);
        key.replaces = span_of(replaced, sizeof replaced);
        key.number--;
        key.state = SEALED_CONVERTING;
    }
    return writer_span(&list);
}

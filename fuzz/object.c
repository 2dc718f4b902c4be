/*
 * The stored parts of an object, one at a time: headers, stages, spills and buckets, with the
 * extensions and sealed ranges in them.
 * Input: a byte that says which, and then its bytes.
 */
#include "format/digest.h"
#include "format/stage.h"
#include "fuzz/forge.h"
#include "fuzz/fuzz.h"
#include "fuzz/keys.h"
#include "object/bucket.h"
#include "object/declaration.h"
#include "object/extensions.h"
#include "object/sealed.h"
#include "object/spill.h"

#include <string.h>
#include <sys/param.h>

#define XATTR_NAME "user.name"

enum kind {
    KIND_HEADER,
    KIND_STAGE,
    KIND_SPILL,
    KIND_BUCKET,
    KIND_COUNT
};

enum {
    SEED_BYTES = 2 * BLOCK_BYTES
};

static const struct xattr_change an_xattr = {XATTR_NAME, .value = {(const uint8_t *)"value", 5}};

static struct span with_xattr(struct span list, const struct xattr_change *xattr)
{
    struct writer out = scratch_writer(list.size + 512);

    REQUIRE(extensions_set_xattr(list, xattr, &out) == 0);
    REQUIRE(extensions_check(writer_span(&out)) == 0);
    return scratch_copy(writer_span(&out));
}

static void use_sealed_ranges(struct span list)
{
    struct reader in = reader_of(list);
    struct span value;

    while (extensions_next_sealed(&in, &value) > 0) {
        struct writer again = scratch_writer(value.size);
        struct sealed_key key;
        struct sealed_key chosen;
        uint64_t end;

        REQUIRE(sealed_decode(scratch_copy(value), &key) == 0);
        sealed_encode(&again, &key);
        REQUIRE(span_equal(writer_span(&again), value));
        /* No block of a listed range is written as if it were open to all. */
        int found = sealed_for_writing(list, key.first, &chosen, &end);
        REQUIRE(found < 0 || (found && end > key.first && end <= MIN(key.end, chosen.end)));
    }
}

/* A forger can give any declaration its mark. */
static void use_declarations(struct span list)
{
    const struct keyring *keyring = fuzz_volume()->keyring;
    struct header header = fuzz_header();
    struct span value;

    header.has_sealed_ranges = extensions_next_sealed(&(struct reader){list}, &value) > 0;
    for (struct reader in = reader_of(list); extensions_next_declaration(&in, &value) > 0;) {
        struct reader fields = reader_of(value);
        uint8_t digest[DIGEST_BYTES];
        struct seal_mark mark;
        struct span rows;

        if (reader_u64(&fields, &mark.owner) < 0 || reader_u32(&fields, &mark.serial) < 0)
            continue;
        for (int i = 0; i < 3; i++)
            (void)!reader_opaque(&fields, value.size, &rows);
        REQUIRE(digest_of(span_of(value.data, value.size - fields.rest.size), digest) == 0);
        memcpy(mark.digest, digest, sizeof mark.digest);
        (void)!seal_marks_put(&header.seals, &mark);
    }
    if (!header.seals.count || declarations_match(&header, list) < 0)
        return;
    (void)!declarations_authenticate(keyring, &header, list, &(struct seal_marks){0});
    const struct seal_marks before = header.seals;
    struct writer out = scratch_writer(EXTENSIONS_BYTES_MAX);

    if (declaration_renew(keyring, &header, FUZZ_PRINCIPAL, list, &out) < 0)
        return;
    REQUIRE(seal_marks_follow(&header.seals, &before));
    REQUIRE(declarations_authenticate(keyring, &header, writer_span(&out), &before) == 0);
}

/* For a list that has passed extensions_check. */
static void use_extensions(struct span borrowed)
{
    const struct span list = scratch_copy(borrowed);
    struct writer names = scratch_writer(list.size);
    struct span value;

    if (extensions_target(list, &value) == 0)
        REQUIRE(value.size && value.size <= LINK_TARGET_BYTES_MAX &&
                !memchr(value.data, 0, value.size));
    use_sealed_ranges(list);
    use_declarations(list);
    extensions_xattr_names(list, &names);
    REQUIRE(writer_end(&names) == 0);
    for (size_t at = 0; at < names.size; at += strlen((const char *)names.data + at) + 1) {
        REQUIRE(extensions_xattr(list, (const char *)names.data + at, &value) == 0);
        touch(value);
    }
    REQUIRE(extensions_xattr(with_xattr(list, &an_xattr), XATTR_NAME, &value) == 0);
    REQUIRE(span_equal(value, an_xattr.value));
    REQUIRE(extensions_xattr(with_xattr(list, &(struct xattr_change){XATTR_NAME, .remove = true}),
                             XATTR_NAME, &value) == -ENODATA);
}

static void check_layout(const struct header *header)
{
    const struct place end = layout_end(header->blocks);

    REQUIRE(layout_top_count(header->blocks) <= TOP_ENTRIES);
    REQUIRE(layout_blocks_before(end, header->blocks) == header->blocks);
    REQUIRE(layout_body_bytes(header->blocks, header->spill_bytes) <= INT64_MAX);
}

static int try_header(struct span stored)
{
    const struct keyring *keyring = fuzz_volume()->keyring;
    AUTO(version_release) struct version *version = NULL;
    AUTO(version_release) struct version *again = NULL;
    struct writer clear = scratch_writer(HEADER_BYTES_MAX);
    struct header header;
    struct span sealed;

    TRY(header_decode(stored, &header, &sealed));
    header_encode(&clear, &header);
    REQUIRE(span_equal(writer_span(&clear), span_of(stored.data, stored.size - sealed.size)));
    REQUIRE(header_same_body(&header, &header));
    check_layout(&header);

    TRY(version_accept(keyring, stored, (struct expected){0}, &version));
    const size_t top_bytes = (size_t)layout_top_count(header.blocks) * ENTRY_BYTES;
    REQUIRE(memcmp(version->top, header.top, top_bytes) == 0);
    use_extensions(version->meta.extensions);
    /* Padding the extensions afresh may make a full header too long. */
    int result = version_seal(keyring, &header, &version->meta, &again);
    REQUIRE(result == 0 || result == -EMSGSIZE);
    TRY(result);
    REQUIRE(span_equal(span_of(&again->meta.stat, sizeof again->meta.stat),
                       span_of(&version->meta.stat, sizeof version->meta.stat)));
    REQUIRE(span_equal(again->meta.extensions, version->meta.extensions));
    return 0;
}

static int try_stage(struct span value)
{
    struct writer again = scratch_writer(value.size);
    struct stage stage;

    TRY(stage_decode(value, &stage));
    stage_encode(&again, &stage);
    REQUIRE(span_equal(writer_span(&again), value));
    return 0;
}

static int try_spill(struct span stored)
{
    AUTO(page_release) struct page *padded = NULL;
    struct header header = fuzz_header();
    struct span list;

    header.spill_bytes = stored.size;
    REQUIRE(digest_of(stored, header.spill_digest) == 0);
    TRY(spill_open(fuzz_volume()->keyring, &header, stored, &padded));
    REQUIRE(extensions_unpad(span_of(padded->data, padded->size), &list) == 0);
    use_extensions(list);
    return 0;
}

/* Given 0 or 1 as the half, also checks that a split has put each entry in the right one. */
static int count_entries(const uint8_t *block, int half)
{
    struct bucket_reader bucket;
    struct dir_entry entry;
    int count = 0;
    int result;

    TRY(bucket_open(block, &bucket));
    for (; (result = bucket_next(&bucket, &entry)) > 0; count++) {
        REQUIRE(*entry.name && !strchr(entry.name, '/') && strcmp(entry.name, "..") != 0);
        REQUIRE(!(entry.type & ~S_IFMT));
        if (half >= 0)
            REQUIRE(bucket_index(entry.position, bucket.depth) >> (bucket.depth - 1) ==
                    (uint64_t)half);
    }
    return result < 0 ? result : count;
}

static int try_bucket(struct span start)
{
    const struct dir_entry added = {.type = S_IFREG, .name = "added"};
    uint8_t *block = scratch(BLOCK_BYTES);
    uint8_t *sibling = scratch(BLOCK_BYTES);
    struct dir_entry found;

    memcpy(block, start.data, MIN(start.size, BLOCK_BYTES));
    int count = count_entries(block, -1);
    int inserted = bucket_insert(block, &added);
    REQUIRE(count < 0 ? inserted == count : inserted == 0 || inserted == -ENOSPC);
    TRY(count);
    if (inserted == 0) {
        REQUIRE(count_entries(block, -1) == count + 1);
        REQUIRE(bucket_find(block, added.name, &found) == 0);
        REQUIRE(bucket_remove(block, added.name) == 0);
    }
    REQUIRE(count_entries(block, -1) == count);
    if (block[0] == BUCKET_DEPTH_MAX)
        return 0;
    REQUIRE(bucket_split(block, sibling) == 0);
    REQUIRE(count_entries(block, 0) + count_entries(sibling, 1) == count);
    return 0;
}

int fuzz_one(struct span input)
{
    static int (*const tries[KIND_COUNT])(struct span) = {try_header, try_stage, try_spill,
                                                          try_bucket};
    struct reader in = reader_of(input);
    const enum kind kind = take_u8(&in) % KIND_COUNT;

    return tries[kind](in.rest);
}

static void seed_header(struct header header, mode_t type, uint64_t blocks, struct span list)
{
    const struct meta meta = {.stat = {.st_mode = type, .st_size = blocks * BLOCK_BYTES},
                              .extensions = list};
    AUTO(version_release) struct version *version = NULL;
    struct writer stage = scratch_writer(SEED_BYTES);

    header.blocks = blocks;
    REQUIRE(version_seal(fuzz_volume()->keyring, &header, &meta, &version) == 0);
    seed_kind(KIND_HEADER, version->stored);
    stage_encode(&stage, &(struct stage){STAGE_SET_MODE, 0644, .header = version->stored});
    seed_kind(KIND_STAGE, writer_span(&stage));
}

static void seed_buckets(void)
{
    uint8_t block[BLOCK_BYTES] = {0};
    struct dir_entry entry = {.type = S_IFDIR, .name = "..a"};

    REQUIRE(bucket_insert(block, &entry) == 0);
    seed_kind(KIND_BUCKET, span_of(block, 64));
    memset(entry.name, 'n', sizeof entry.name - 1);
    while (bucket_insert(block, &entry) == 0)
        entry.position = ~entry.position;
    seed_kind(KIND_BUCKET, span_of(block, sizeof block));
}

void fuzz_prepare(void)
{
    AUTO(page_release) struct page *spill = NULL;
    AUTO(page_release) struct page *padded = NULL;
    struct writer target = scratch_writer(SEED_BYTES);
    struct header header = fuzz_header();

    extensions_put_target(&target, "target");
    const struct span list = with_xattr(writer_span(&target), &an_xattr);
    seed_header(header, S_IFLNK, 0, list);
    header.keys[header.key_count++] = (struct header_key){.index = 1, .epoch = header.epoch};
    seed_header(header, S_IFDIR, 1, span_of_text(""));
    REQUIRE(spill_seal(fuzz_volume()->keyring, &header, list, &spill, &padded) == 0);
    seed_header(header, S_IFREG, 300, span_of_text(""));
    seed_kind(KIND_SPILL, span_of(spill->data, 128));
    header = fuzz_header();
    header.has_sealed_ranges = true;
    seed_header(header, S_IFREG, 3, forge_sealed_range(header.object_id));
    struct writer declared = scratch_writer(SEED_BYTES);

    REQUIRE(declaration_renew(fuzz_volume()->keyring, &header, FUZZ_PRINCIPAL,
                              forge_sealed_range(header.object_id), &declared) == 0);
    seed_header(header, S_IFREG, 3, writer_span(&declared));
    seed_buckets();
}

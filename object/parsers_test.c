#include "common/testing.h"
#include "format/digest.h"
#include "object/bucket.h"
#include "object/extensions.h"
#include "object/sealed.h"

#include <stdio.h>
#include <string.h>

static struct dir_entry entry_numbered(unsigned number)
{
    struct dir_entry entry = {.position = number * UINT64_C(0x9e3779b97f4a7c15), .type = S_IFREG};

    snprintf(entry.name, sizeof entry.name, "name %u", number);
    return entry;
}

static void a_full_bucket_splits_by_the_next_bit(void **state)
{
    uint8_t halves[2][BLOCK_BYTES] = {0};
    struct dir_entry entry = entry_numbered(0);
    struct dir_entry found;
    unsigned count = 0;

    (void)state;
    while (bucket_insert(halves[0], &entry) == 0)
        entry = entry_numbered(++count);
    assert_in_range(count, 100, 130);
    assert_ok(bucket_split(halves[0], halves[1]));
    for (unsigned i = 0; i < count; i++) {
        entry = entry_numbered(i);
        uint64_t half = bucket_index(entry.position, 1);

        assert_int_equal(bucket_find(halves[!half], entry.name, &found), -ENOENT);
        assert_ok(bucket_find(halves[half], entry.name, &found));
        assert_int_equal(found.position, entry.position);
        assert_ok(bucket_remove(halves[half], entry.name));
    }
    for (int half = 0; half < 2; half++) {
        assert_int_equal(halves[half][0], 1);
        assert_true(bytes_are_zero(halves[half] + 1, BLOCK_BYTES - 1));
    }
}

static void a_bucket_with_an_illegal_name_or_count_is_refused(void **state)
{
    const char *const names[] = {"", ".", "..", "a/b"};
    struct dir_entry entry = entry_numbered(1);
    uint8_t block[BLOCK_BYTES];

    (void)state;
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        memset(block, 0, sizeof block);
        snprintf(entry.name, sizeof entry.name, "%s", names[i]);
        assert_ok(bucket_insert(block, &entry));
        assert_int_equal(bucket_find(block, "x", &entry), VERDICT_DAMAGED);
    }
    memset(block, 1, sizeof block); /* 257 entries, which cannot fit */
    assert_int_equal(bucket_find(block, "x", &entry), VERDICT_DAMAGED);
    block[0] = BUCKET_DEPTH_MAX + 1;
    assert_int_equal(bucket_find(block, "\1", &entry), VERDICT_DAMAGED);
}

static void unknown_extensions_are_kept_unless_critical(void **state)
{
    const struct xattr_change xattr = {.name = "user.a", .value = span_of_text("b")};
    const struct span optional = span_of("\x00\x09\0\0\0\2hi", 8);
    uint8_t bytes[64];
    struct writer out = writer_of(bytes, sizeof bytes);
    struct span value;

    (void)state;
    assert_int_equal(extensions_check(span_of("\x80\x09\0\0\0\0", 6)), VERDICT_NEWER_FORMAT);
    assert_int_equal(extensions_check(span_of("\x80\x01\0\0\0\1\0", 7)), VERDICT_DAMAGED);
    assert_ok(extensions_set_xattr(optional, &xattr, &out));
    assert_memory_equal(bytes, optional.data, optional.size);
    assert_ok(extensions_xattr(writer_span(&out), "user.a", &value));
    assert_true(span_equal(value, xattr.value));
    for (size_t size = optional.size + 1; size <= out.size; size++)
        assert_int_equal(extensions_check(span_of(bytes, size)),
                         size < out.size ? VERDICT_DAMAGED : 0);
}

static const struct sealed_key alices = {
    .first = 10,
    .end = 20,
    .number = 1,
    .state = SEALED_FORMER,
    .made_end = 30,
    .id = 5,
    .owner = "alice",
    .heir = "carol",
    .author = (const uint8_t[PUBLIC_KEY_BYTES]){0},
};

static void a_sealed_key_round_trips_and_stays_within_its_blocks(void **state)
{
    struct sealed_key key = alices;
    uint8_t bytes[256];
    struct writer out = writer_of(bytes, sizeof bytes);

    (void)state;
    sealed_encode(&out, &key);
    for (size_t size = 0; size <= out.size + 1; size++)
        assert_int_equal(sealed_decode(span_of(bytes, size), &key),
                         size == out.size ? 0 : VERDICT_DAMAGED);
    assert_string_equal(key.heir, "carol");
    bytes[15] = 31;
    assert_int_equal(sealed_decode(writer_span(&out), &key), VERDICT_DAMAGED);
}

static void only_an_owner_or_an_heir_replaces_a_sealed_key(void **state)
{
    static const struct {
        const char *owner;
        bool names_it;
        unsigned first;
        int result;
    } cases[] = {
        {"alice", true, 10, 1},
        {"carol", true, 10, 1},
        {"bob", true, 10, VERDICT_DAMAGED},
        {"alice", false, 10, VERDICT_DAMAGED},
        {"alice", true, 13, VERDICT_DAMAGED},
    };
    uint8_t digests[2][DIGEST_BYTES] = {0};
    uint8_t room[128];
    struct writer statement = writer_of(room, sizeof room);

    (void)state;
    sealed_encode_statement(&statement, &alices);
    assert_ok(digest_of(writer_span(&statement), digests[1]));
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct sealed_key key = alices;
        uint8_t bytes[512];
        struct writer out = writer_of(bytes, sizeof bytes);
        uint64_t end;

        key.first = cases[i].first;
        key.number = 2;
        key.state = SEALED_CONVERTING;
        key.replaces = span_of(digests, (size_t)(1 + cases[i].names_it) * DIGEST_BYTES);
        snprintf(key.owner, sizeof key.owner, "%s", cases[i].owner);
        extensions_put_sealed(&out, &key);
        extensions_put_sealed(&out, &alices);
        assert_ok(extensions_check(writer_span(&out)));
        assert_int_equal(sealed_for_writing(writer_span(&out), 12, &key, &end), cases[i].result);
        assert_int_equal(sealed_for_writing(writer_span(&out), 3, &key, &end), 0);
        assert_int_equal(end, 10);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_full_bucket_splits_by_the_next_bit),
        cmocka_unit_test(a_bucket_with_an_illegal_name_or_count_is_refused),
        cmocka_unit_test(unknown_extensions_are_kept_unless_critical),
        cmocka_unit_test(a_sealed_key_round_trips_and_stays_within_its_blocks),
        cmocka_unit_test(only_an_owner_or_an_heir_replaces_a_sealed_key),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}

/* Replies are written out word by word from RFC 8881, with no help from the code under test. */
#include "client-module/nfs/engine.h"
#include "client-module/nfs/ordinary.h"
#include "common/testing.h"

#include <string.h>

#define WORDS(...) (const uint32_t[]){__VA_ARGS__}, COUNT_OF(((const uint32_t[]){__VA_ARGS__}))
#define HEAD(status, count) status, 0, count
/* The session, sequence id 7, slot 3, the highest slots, and no flags. */
#define SEQUENCE_OK 53, 0, 1, 2, 3, 4, 7, 3, 63, 63, 0
#define ONE_RESULT(opcode) HEAD(0, 2), SEQUENCE_OK, opcode, 0
#define ABCD 0x61626364
/* A bitmap with the type and the handle, a regular file, and a handle of four bytes. */
#define ENTRY_ATTRIBUTES 1, 1 << 1 | 1 << 19, 12, 1, 4, ABCD

enum {
    SESSION_WORD = 5,
    SEQUENCEID_WORD = 9,
    SLOT_WORD = 10
};

struct fixture {
    struct nfs_call *call;
    uint8_t *bytes; /* of the exact size, so that ASan sees a read past the end */
};

static int set_up(void **state)
{
    static struct nfs_client client = {.lock = PTHREAD_MUTEX_INITIALIZER};
    static struct fixture fixture;

    fixture = (struct fixture){.call = nfs_call_new(&client, 0)};
    fixture.call->sequence = (nfs4_sequence_args){
        .sessionid = {[3] = 1, [7] = 2, [11] = 3, [15] = 4}, .sequenceid = 7, .slot = 3};
    *state = &fixture;
    return 0;
}

static int tear_down(void **state)
{
    struct fixture *fixture = *state;

    compound_free(fixture->call);
    free(fixture->bytes);
    return 0;
}

static int decode_cut(struct fixture *fixture, const uint32_t *words, size_t size)
{
    struct rpc_reply reply;

    free(fixture->bytes);
    fixture->bytes = malloc(size ? size : 1);
    for (size_t i = 0; i < size; i++)
        fixture->bytes[i] = words[i / 4] >> (24 - i % 4 * 8);
    reply = (struct rpc_reply){reader_of(span_of(fixture->bytes, size)), .start = fixture->bytes};
    return compound_decode(fixture->call, &reply);
}

static int decode(struct fixture *fixture, const uint32_t *words, size_t count)
{
    return decode_cut(fixture, words, 4 * count);
}

#define assert_accepted(...) assert_ok(decode(fixture, WORDS(__VA_ARGS__)))
#define assert_refused(...) assert_int_equal(decode(fixture, WORDS(__VA_ARGS__)), -EBADMSG)

static void results_must_match_the_operations(void **state)
{
    struct fixture *fixture = *state;

    nfs_putrootfh(fixture->call);
    assert_accepted(ONE_RESULT(24));
    assert_int_equal(nfs_call_succeeded(fixture->call), 1);
    assert_refused(ONE_RESULT(22));
    assert_refused(ONE_RESULT(10044));
    assert_refused(ONE_RESULT(24), 0);
    assert_refused(HEAD(0, 0));
    assert_refused(HEAD(0, 1), SEQUENCE_OK);
    assert_refused(HEAD(0, 1), SEQUENCE_OK, 24, 0);
    assert_refused(HEAD(0, 3), SEQUENCE_OK, 24, 0, 24, 0);
    assert_refused(HEAD(0, UINT32_MAX), SEQUENCE_OK, 24, 0);
    assert_refused(0, UINT32_MAX, 2, SEQUENCE_OK, 24, 0);
}

static void a_failure_comes_last_and_is_the_status_of_the_whole(void **state)
{
    struct fixture *fixture = *state;

    nfs_putrootfh(fixture->call);
    nfs_lookup(fixture->call, "name");
    assert_accepted(HEAD(2, 3), SEQUENCE_OK, 24, 0, 15, 2);
    assert_int_equal(nfs_errno(fixture->call->outcome.status), -ENOENT);
    assert_int_equal(nfs_call_succeeded(fixture->call), 1);
    assert_accepted(HEAD(10021, 0));
    assert_int_equal(nfs_errno(fixture->call->outcome.status), -EPROTONOSUPPORT);
    assert_refused(HEAD(0, 3), SEQUENCE_OK, 24, 0, 15, 2);
    assert_refused(HEAD(2, 3), SEQUENCE_OK, 24, 0, 15, 0);
    assert_refused(HEAD(2, 3), SEQUENCE_OK, 24, 2, 15, 2);
    assert_int_equal(nfs_errno(UINT32_MAX), -EIO);
}

static void the_session_slot_and_sequence_id_must_be_ours(void **state)
{
    static const size_t places[] = {SESSION_WORD, SEQUENCEID_WORD, SLOT_WORD};
    struct fixture *fixture = *state;

    assert_accepted(HEAD(0, 1), SEQUENCE_OK);
    assert_true(fixture->call->outcome.sequenced);
    for (size_t i = 0; i < COUNT_OF(places); i++) {
        uint32_t words[] = {HEAD(0, 1), SEQUENCE_OK};

        words[places[i]] = UINT32_MAX;
        assert_int_equal(decode(fixture, words, COUNT_OF(words)), -EBADMSG);
        assert_false(fixture->call->outcome.sequenced);
    }
}

static void a_read_is_no_longer_than_asked_and_is_not_copied(void **state)
{
    struct fixture *fixture = *state;
    struct span data;

    nfs_read(fixture->call, 0, 4, &data);
    assert_accepted(ONE_RESULT(25), 1, 3, 0x61626300);
    assert_true(span_equal(data, span_of_text("abc")));
    assert_ptr_equal(data.data, fixture->bytes + 18 * 4);
    assert_refused(ONE_RESULT(25), 1, 5, ABCD, 0);
    assert_refused(ONE_RESULT(25), 1, UINT32_MAX, ABCD);
}

static void a_write_must_be_whole(void **state)
{
    struct fixture *fixture = *state;
    uint8_t verifier[NFS_VERIFIER_BYTES];

    nfs_write(fixture->call, 0, &(struct iovec){"abcd", 4}, 1);
    assert_accepted(ONE_RESULT(38), 4, 0, ABCD, ABCD);
    assert_true(nfs_call_verifier(fixture->call, verifier));
    assert_memory_equal(verifier, "abcdabcd", sizeof verifier);
    assert_int_equal(decode(fixture, WORDS(ONE_RESULT(38), 3, 0, 0, 0)), -EIO);
    assert_int_equal(decode(fixture, WORDS(ONE_RESULT(38), 5, 0, 0, 0)), -EIO);
}

static void an_ordinary_write_may_be_short_but_not_empty(void **state)
{
    struct fixture *fixture = *state;
    size_t taken = 0;

    nfs_write_some(fixture->call, 0, span_of_text("abcd"), &taken);
    assert_accepted(ONE_RESULT(38), 3, 0, ABCD, ABCD);
    assert_int_equal(taken, 3);
    assert_int_equal(decode(fixture, WORDS(ONE_RESULT(38), 0, 0, 0, 0)), -EIO);
    assert_int_equal(decode(fixture, WORDS(ONE_RESULT(38), 5, 0, 0, 0)), -EIO);
    nfs_write_some(fixture->call, 8, span_of_text("abcd"), &taken);
    assert_int_equal(fixture->call->error, -E2BIG);
}

static void a_handle_has_1_to_128_bytes(void **state)
{
    struct fixture *fixture = *state;
    uint32_t words[17 + 33] = {ONE_RESULT(10), 128};
    struct nfs_fh fh;

    nfs_getfh(fixture->call, &fh);
    assert_ok(decode(fixture, words, 17 + 32));
    assert_int_equal(fh.size, 128);
    words[16] = 129;
    assert_int_equal(decode(fixture, words, 17 + 33), -EBADMSG);
    assert_refused(ONE_RESULT(10), 0);
}

static void attributes_are_those_asked_for_and_in_range(void **state)
{
    enum {
        TYPE = 1 << 1,
        SIZE = 1 << 4,
        ACL = 1 << 12,
        OWNER = 1 << 4,
        MTIME = 1 << 21
    };
    struct fixture *fixture = *state;
    struct nfs_attr attr;

    nfs_getattr(fixture->call, &attr);
    assert_accepted(ONE_RESULT(9), 2, TYPE | SIZE, OWNER | MTIME, 32, 2, 1, 5, 2, 0x34320000, 0, 9,
                    999999999);
    assert_true(S_ISDIR(attr.stat.st_mode));
    assert_int_equal(attr.stat.st_size, 0x100000005);
    assert_int_equal(attr.stat.st_uid, 42);
    assert_int_equal(attr.stat.st_mtim.tv_sec, 9);
    assert_accepted(ONE_RESULT(9), 2, TYPE, OWNER, 12, 1, 4, ABCD);
    assert_int_equal(attr.stat.st_uid, 65534);
    assert_refused(ONE_RESULT(9), 0, 0);
    assert_refused(ONE_RESULT(9), 1, TYPE, 4, 8);
    assert_refused(ONE_RESULT(9), 1, TYPE, 8, 1, 0);
    assert_refused(ONE_RESULT(9), 1, TYPE | ACL, 12, 1, 0, 0);
    assert_refused(ONE_RESULT(9), 3, TYPE, 0, 1, 4, 1);
    assert_refused(ONE_RESULT(9), 9, TYPE, 0, 0, 0, 0, 0, 0, 0, 0, 4, 1);
    assert_refused(ONE_RESULT(9), 1, TYPE | SIZE, 12, 1, 0x80000000, 0);
    assert_refused(ONE_RESULT(9), 2, TYPE, MTIME, 16, 1, 0, 0, 1000000000);
}

static void a_listing_has_only_usable_names(void **state)
{
#define LISTING(cookie, ...) ONE_RESULT(26), 0, 0, 1, 0, cookie, __VA_ARGS__, ENTRY_ATTRIBUTES, 0, 1
    struct fixture *fixture = *state;
    struct nfs_entries entries;
    struct nfs_entry entry;

    nfs_readdir(fixture->call, 0, &entries);
    assert_accepted(LISTING(3, 4, ABCD));
    assert_int_equal(entries.count, 1);
    assert_ok(nfs_entries_next(&entries, &entry));
    assert_string_equal(entry.name, "abcd");
    assert_refused(LISTING(2, 4, ABCD));
    assert_refused(LISTING(3, 0));
    assert_refused(LISTING(3, 2, 0x2e2e0000));
    assert_refused(LISTING(3, 4, 0x612f6364));
    assert_refused(LISTING(3, 4, 0x61006364));
    /* Neither an entry nor the end: its reader would ask for ever. */
    assert_refused(ONE_RESULT(26), 0, 0, 0, 0);
}

static void every_cut_or_changed_reply_is_decoded_safely(void **state)
{
    static const uint32_t extremes[] = {0, 1, 255, 4096, INT32_MAX, UINT32_MAX};
    uint32_t words[] = {HEAD(0, 6),
                        SEQUENCE_OK,
                        10,
                        0,
                        4,
                        ABCD,
                        72,
                        0,
                        4,
                        ABCD,
                        27,
                        0,
                        4,
                        ABCD,
                        25,
                        0,
                        0,
                        4,
                        ABCD,
                        26,
                        0,
                        0,
                        0,
                        1,
                        0,
                        3,
                        4,
                        ABCD,
                        ENTRY_ATTRIBUTES,
                        0,
                        1};
    struct fixture *fixture = *state;
    struct span spans[3];
    struct nfs_entries entries;
    struct nfs_fh fh;

    nfs_getfh(fixture->call, &fh);
    nfs_getxattr(fixture->call, "key", &spans[0]);
    nfs_readlink(fixture->call, &spans[1]);
    nfs_read(fixture->call, 0, 4, &spans[2]);
    nfs_readdir(fixture->call, 0, &entries);
    assert_ok(decode(fixture, words, COUNT_OF(words)));
    for (size_t size = 0; size < sizeof words; size++)
        assert_int_equal(decode_cut(fixture, words, size), -EBADMSG);
    for (size_t i = 0; i < COUNT_OF(words) * COUNT_OF(extremes); i++) {
        uint32_t *word = &words[i / COUNT_OF(extremes)];
        uint32_t original = *word;

        *word = extremes[i % COUNT_OF(extremes)];
        if (decode(fixture, words, COUNT_OF(words)) == 0)
            assert_true(spans[0].size <= 4 && spans[1].size <= 4 && spans[2].size <= 4);
        *word = original;
    }
}

static void limits_are_reported_by_the_call(void **state)
{
    struct fixture *fixture = *state;
    struct nfs_call *call = fixture->call;
    char name[257] = "";
    struct span data;

    for (int i = 0; i < NFS_CALL_OPS_MAX; i++)
        nfs_savefh(call);
    assert_ok(call->error);
    nfs_savefh(call);
    assert_int_equal(call->error, -E2BIG);

    compound_clear(call);
    call->error = 0;
    nfs_read(call, 0, NFS_CALL_PAYLOAD_MAX, &data);
    assert_ok(call->error);
    nfs_read(call, 0, 1, &data);
    assert_int_equal(call->error, -E2BIG);

    call->error = 0;
    nfs_lookup(call, memset(name, 'n', 255));
    assert_ok(call->error);
    nfs_lookup(call, memset(name, 'n', 256));
    assert_int_equal(call->error, -ENAMETOOLONG);
}

#define TEST(function) cmocka_unit_test_setup_teardown(function, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(results_must_match_the_operations),
        TEST(a_failure_comes_last_and_is_the_status_of_the_whole),
        TEST(the_session_slot_and_sequence_id_must_be_ours),
        TEST(a_read_is_no_longer_than_asked_and_is_not_copied),
        TEST(a_write_must_be_whole),
        TEST(an_ordinary_write_may_be_short_but_not_empty),
        TEST(a_handle_has_1_to_128_bytes),
        TEST(attributes_are_those_asked_for_and_in_range),
        TEST(a_listing_has_only_usable_names),
        TEST(every_cut_or_changed_reply_is_decoded_safely),
        TEST(limits_are_reported_by_the_call),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}

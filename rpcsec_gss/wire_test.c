#include "common/testing.h"
#include "rpcsec_gss/body.h"
#include "rpcsec_gss/window.h"

#include <string.h>

static void window_admits_each_number_once(void **state)
{
    struct window window = {0};

    (void)state;
    assert_true(window_admit(&window, 0));
    assert_false(window_admit(&window, 0));
    for (uint32_t sequence = WINDOW_SIZE; sequence > 0; sequence--)
        assert_true(window_admit(&window, sequence));
    for (uint32_t sequence = 0; sequence <= WINDOW_SIZE; sequence++)
        assert_false(window_admit(&window, sequence));
}

/* Against a plain list of all that was ever admitted, with steps and jumps both ways. */
static void window_matches_a_model(void **state)
{
    static bool seen[1 << 22];
    struct window window = {0};
    uint32_t highest = 0;
    uint32_t noise = 1;

    (void)state;
    while (highest < sizeof seen - 3 * WINDOW_SIZE) {
        uint32_t reach;
        uint32_t sequence;
        bool expected;

        noise = noise * 1664525 + 1013904223;
        reach = noise >> 26 ? 40 : 2 * WINDOW_SIZE;
        sequence = highest + (noise >> 4) % (2 * reach);
        sequence = sequence < reach ? 0 : sequence - reach;
        highest = sequence > highest ? sequence : highest;
        expected = !seen[sequence] && highest - sequence < WINDOW_SIZE;
        assert_int_equal(window_admit(&window, sequence), expected);
        seen[sequence] |= expected;
    }
}

#define BYTES(text) span_of(text, sizeof(text) - 1)

/* Two opaques, "hello" and "ab", between the words 7 and 9. */
static const struct iovec pieces[] = {{"he", 2}, {"llo", 3}, {"ab", 2}};
static const struct rpc_payload payloads[] = {{8, pieces, 2}, {12, pieces + 2, 1}};
#define REDUCED "\0\0\0\7\0\0\0\5\0\0\0\2\0\0\0\11"
#define SPLICED "\0\0\0\7\0\0\0\5hello\0\0\0\0\0\0\2ab\0\0\0\0\0\11"
#define TAIL "hello\0\0\0ab\0\0"

static struct span encode(enum service service, bool chunks, uint8_t buffer[128])
{
    struct draft draft = {service, 1, chunks, BYTES(REDUCED), payloads, COUNT_OF(payloads)};
    struct writer out = writer_of(buffer, 128);

    assert_ok(body_encode(&draft, &out));
    assert_int_equal(out.size, body_plain_size(&draft));
    assert_int_equal(body_tail_size(&draft), chunks ? sizeof TAIL - 1 : 0);
    return writer_span(&out);
}

static int decode(struct span plain, struct span tail)
{
    struct body body;

    return body_decode(SERVICE_RT_PRIVACY, plain, tail, &body);
}

static void payloads_are_spliced_unless_chunks_are_allowed(void **state)
{
    uint8_t buffer[128];

    (void)state;
    assert_true(span_equal(encode(SERVICE_PRIVACY, false, buffer), BYTES("\0\0\0\1" SPLICED)));
    assert_true(span_equal(encode(SERVICE_RT_PRIVACY, false, buffer),
                           BYTES("\0\0\0\1\0\0\0\0\0\0\0\0" SPLICED)));
}

static void chunks_come_back_under_a_fresh_key(void **state)
{
    enum {
        KEY_OFFSET = 12 + 2 * 8
    };
    uint8_t first[128];
    uint8_t second[128];
    struct body body;

    (void)state;
    assert_ok(body_decode(SERVICE_RT_PRIVACY, encode(SERVICE_RT_PRIVACY, true, first), BYTES(TAIL),
                          &body));
    assert_true(body.chunks_allowed && span_equal(body.xdr, BYTES(REDUCED)));
    assert_int_equal(body.chunk_count, 2);
    assert_true(body.chunks[0].position == 8 && span_equal(body.chunks[0].bytes, BYTES("hello")));
    assert_true(body.chunks[1].position == 12 && span_equal(body.chunks[1].bytes, BYTES("ab")));
    encode(SERVICE_RT_PRIVACY, true, second);
    assert_memory_not_equal(first + KEY_OFFSET, second + KEY_OFFSET, 32);
}

static void every_change_that_matters_is_refused(void **state)
{
    uint8_t buffer[128];
    uint8_t tail[] = TAIL;
    struct span plain = encode(SERVICE_RT_PRIVACY, true, buffer);

    (void)state;
    for (size_t i = 0; i < sizeof tail - 1; i++) {
        tail[i] ^= 1;
        assert_int_equal(decode(plain, span_of(tail, sizeof tail - 1)), -EBADMSG);
        tail[i] ^= 1;
        assert_int_equal(decode(plain, span_of(tail, i)), -EBADMSG);
    }
    assert_int_equal(decode(plain, BYTES(TAIL "\0\0\0\0")), -EBADMSG);
    /* Every bit of the flags, the count and the list. */
    for (size_t bit = 4 * 8; bit < 28 * 8; bit++) {
        buffer[bit / 8] ^= 1 << bit % 8;
        assert_int_equal(decode(plain, BYTES(TAIL)), -EBADMSG);
        buffer[bit / 8] ^= 1 << bit % 8;
    }
    for (size_t size = 0; size < plain.size - 4; size++)
        assert_int_equal(decode(span_of(buffer, size), BYTES(TAIL)), -EBADMSG);
    assert_ok(decode(plain, BYTES(TAIL)));
}

static void the_number_of_chunks_is_limited(void **state)
{
    static const uint8_t zero_lengths[4 * (RPC_CHUNKS_MAX + 1)];
    struct rpc_payload empty[RPC_CHUNKS_MAX + 1];
    uint8_t buffer[2048];

    (void)state;
    for (size_t i = 0; i < COUNT_OF(empty); i++)
        empty[i] = (struct rpc_payload){.position = 4 * (i + 1)};
    for (size_t count = RPC_CHUNKS_MAX; count <= COUNT_OF(empty); count++) {
        struct span xdr = span_of(zero_lengths, sizeof zero_lengths);
        struct draft draft = {SERVICE_RT_PRIVACY, 1, true, xdr, empty, count};
        struct writer out = writer_of(buffer, sizeof buffer);

        assert_ok(body_encode(&draft, &out));
        assert_int_equal(decode(writer_span(&out), BYTES("")),
                         count > RPC_CHUNKS_MAX ? -EBADMSG : 0);
    }
}

/* RFC 8439 appendix A.3, test vector 5. */
static void the_tag_is_poly1305(void **state)
{
    const uint8_t key[32] = {2};
    const uint8_t tag[16] = {3};
    uint8_t message[16];
    uint8_t buffer[128];
    struct writer out = writer_of(buffer, sizeof buffer);

    (void)state;
    memset(message, 0xff, sizeof message);
    writer_copy(&out, "\0\0\0\1\0\0\0\1\0\0\0\1\0\0\0\4\0\0\0\20", 20);
    writer_copy(&out, key, sizeof key);
    writer_copy(&out, tag, sizeof tag);
    writer_u32(&out, sizeof message);
    assert_ok(decode(writer_span(&out), span_of(message, sizeof message)));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(window_admits_each_number_once),
        cmocka_unit_test(window_matches_a_model),
        cmocka_unit_test(payloads_are_spliced_unless_chunks_are_allowed),
        cmocka_unit_test(chunks_come_back_under_a_fresh_key),
        cmocka_unit_test(every_change_that_matters_is_refused),
        cmocka_unit_test(the_number_of_chunks_is_limited),
        cmocka_unit_test(the_tag_is_poly1305),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}

/*
 * What a client sends the NFS server: record marks, RPC and RPCSEC_GSS headers, rt-privacy bodies.
 * Input: a byte of options, and then one connection's bytes.
 */
#include "fuzz/fuzz.h"
#include "fuzz/hook.h"
#include "fuzz/kerberos.h"
#include "rpcsec_gss/acceptor.h"

enum {
    OPTION_ANY_TAG = 4, /* above the two bits that split record marks */
    CALLS_MAX = 64,
};

/* The server's record of a context. */
struct admitted {
    gss_ctx_id_t gss;
    size_t count;
    uint32_t executed[CALLS_MAX];
};

static void *admit(const char *principal, gss_ctx_id_t gss)
{
    struct admitted *admitted = scratch(sizeof *admitted);

    admitted->gss = gss;
    return *principal ? admitted : NULL;
}

static void release(void *record)
{
    OM_uint32 minor;

    gss_delete_sec_context(&minor, &((struct admitted *)record)->gss, GSS_C_NO_BUFFER);
}

static void check_first_execution(struct admitted *admitted, uint32_t sequence)
{
    for (size_t i = 0; i < admitted->count; i++)
        REQUIRE(admitted->executed[i] != sequence);
    admitted->executed[admitted->count++] = sequence;
}

/* The XDR with each chunk, and the padding that came with it, in its place. */
static struct span spliced(const struct body *body, size_t size_max)
{
    struct writer out = scratch_writer(size_max);
    size_t done = 0;

    for (const struct chunk *chunk = body->chunks; chunk < body->chunks + body->chunk_count;
         chunk++) {
        writer_copy(&out, body->xdr.data + done, chunk->position - done);
        writer_copy(&out, chunk->bytes.data, chunk->bytes.size + padding_of(chunk->bytes.size));
        done = chunk->position;
    }
    writer_copy(&out, body->xdr.data + done, body->xdr.size - done);
    REQUIRE(writer_end(&out) == 0);
    return writer_span(&out);
}

static void check_ganesha_view(const struct body *body, size_t call_size)
{
    const struct span expected = spliced(body, call_size);
    uint8_t *seen = scratch(expected.size + 1);

    REQUIRE(hook_read_body(body, seen, expected.size));
    REQUIRE(span_equal(expected, span_of(seen, expected.size)));
    REQUIRE(!hook_read_body(body, seen, expected.size + 1));
    REQUIRE(!expected.size || !hook_read_body(body, seen, expected.size - 1));
}

/* Sends the arguments back as results, which must open to the same. */
static void check_echo(struct exchange *exchange, size_t call_size)
{
    const struct body *sent = &exchange->arguments;
    struct rpc_payload payloads[RPC_CHUNKS_MAX];
    struct iovec pieces[RPC_CHUNKS_MAX] = {0};
    struct writer reply = scratch_writer(call_size);
    struct body back;

    for (size_t i = 0; i < sent->chunk_count; i++) {
        pieces[i] = (struct iovec){(void *)sent->chunks[i].bytes.data, sent->chunks[i].bytes.size};
        payloads[i] = (struct rpc_payload){sent->chunks[i].position, &pieces[i], 1};
    }
    REQUIRE(exchange_seal(exchange, sent->xdr, payloads, sent->chunk_count) == 0);
    writer_copy(&reply, exchange->results.data, exchange->results.size);
    for (size_t i = 0; i < sent->chunk_count; i++) {
        writer_copy(&reply, pieces[i].iov_base, pieces[i].iov_len);
        writer_padding(&reply, pieces[i].iov_len);
    }
    struct reader in = reader_of(writer_span(&reply));
    REQUIRE(context_open(&(struct context){0}, SERVICE_RT_PRIVACY, sent->sequence, &in, &back) ==
            0);
    REQUIRE(span_equal(back.xdr, sent->xdr) && back.chunk_count == sent->chunk_count);
    for (size_t i = 0; i < sent->chunk_count; i++)
        REQUIRE(span_equal(back.chunks[i].bytes, sent->chunks[i].bytes));
}

static int judge(struct acceptor *acceptor, struct span call)
{
    SCOPED(exchange_clear) struct exchange exchange = {0};
    const enum verdict verdict = acceptor_judge(acceptor, call, &exchange);

    if (verdict != VERDICT_EXECUTE)
        return verdict == VERDICT_DENY ? -EACCES : 0;
    check_first_execution(exchange.record, exchange.arguments.sequence);
    check_ganesha_view(&exchange.arguments, call.size);
    check_echo(&exchange, call.size);
    return 0;
}

DEFINE_AUTO(struct acceptor, acceptor_free)

int fuzz_one(struct span input)
{
    AUTO(acceptor_free) struct acceptor *acceptor = NULL;
    struct reader in = reader_of(input);
    const uint8_t options = take_u8(&in);
    int result = 0;

    kerberos_any_tag = options & OPTION_ANY_TAG;
    hook_connect(options % OPTION_ANY_TAG);
    REQUIRE(acceptor_new(&(struct acceptor_host){admit, release, NULL}, &acceptor) == 0);
    for (int i = 0; i < CALLS_MAX && in.rest.size; i++) {
        struct span call;

        TRY(hook_next_record(&in, &call));
        result = judge(acceptor, call) ?: result;
    }
    return result;
}

void fuzz_prepare(void)
{
    static const uint8_t xdr[] = {0, 0, 0, 5, 0, 0, 0, 1, 0, 0, 0, 4};
    const struct rpc_payload payloads[] = {{4, &(struct iovec){"first", 5}, 1},
                                           {12, &(struct iovec){"next", 4}, 1}};

    for (unsigned options = 0; options < 2 * OPTION_ANY_TAG; options += 2) {
        struct rpc_request request = {1, span_of(xdr, sizeof xdr), payloads, COUNT_OF(payloads),
                                      .chunks = true};
        struct writer out = scratch_writer(4096);

        writer_u8(&out, options);
        struct channel channel = kerberos_put_handshake(&out, 100003, 4, "alice@REALM");
        kerberos_put_call(&out, &channel, (struct call_numbers){1, 2, CONTROL_DATA}, &request);
        request.chunks = false;
        for (int copy = 0; copy < 2; copy++)
            kerberos_put_call(&out, &channel, (struct call_numbers){2, 1, CONTROL_DATA}, &request);
        kerberos_put_call(&out, &channel, (struct call_numbers){3, 3, CONTROL_DESTROY},
                          &(struct rpc_request){0});
        seed(&out);
    }
}

/*
 * What a server sends a client: record marks, the handshake, reply headers, bodies and payloads.
 * Input: the security service, whether any tag passes, and then one connection's bytes.
 */
#include "common/files.h"
#include "fuzz/fuzz.h"
#include "fuzz/kerberos.h"
#include "rpcsec_gss/initiator.h"
#include "rpcsec_gss/stream.h"

#include <sys/socket.h>

enum {
    SECURITY_COUNT = RPC_SEC_SYS + 1,
    PAYLOAD_BYTES_MAX = 512,
    SEED_BYTES = 4096,
};

SUBSTITUTE(const char *, credentials_principal, const struct credentials *credentials)
{
    (void)credentials;
    return "alice@REALM";
}

SUBSTITUTE(int, initiator_rejected, struct credentials *credentials, uint32_t minor,
           struct fault *fault)
{
    return FAIL(fault, FAULT_KERBEROS, "%s: %u", credentials_principal(credentials), minor);
}

SUBSTITUTE(int, initiator_start, struct credentials *credentials, gss_ctx_id_t *gss,
           gss_buffer_desc *token, struct fault *fault)
{
    (void)credentials;
    (void)fault;
    *gss = malloc(1);
    *token = (gss_buffer_desc){1, calloc(1, 1)};
    return 0;
}

SUBSTITUTE(int, initiator_finish, struct credentials *credentials, gss_ctx_id_t *gss,
           const struct init_result *answer, int64_t *lifetime_s, struct fault *fault)
{
    (void)gss;
    touch(answer->token);
    *lifetime_s = 1;
    return answer->major ? initiator_rejected(credentials, answer->minor, fault) : 0;
}

/* Takes the results for a list of payloads. */
static int read_payloads(const struct body *body)
{
    struct rpc_reply reply = {reader_of(body->xdr), body->chunks, body->chunk_count, body->xdr.data,
                              0};

    while (reply.results.rest.size) {
        struct span payload;

        TRY(rpc_reply_payload(&reply, PAYLOAD_BYTES_MAX, &payload));
        REQUIRE(payload.size <= PAYLOAD_BYTES_MAX);
        touch(payload);
    }
    /* A chunk may point into a payload that was inline. The decoder of results refuses that. */
    return reply.chunk_count ? -EBADMSG : 0;
}

static int read_replies(struct channel *channel, int fd)
{
    for (uint32_t sequence = FIRST_SEQUENCE;; sequence++) {
        SCOPED(bytes_clear) struct bytes record = {0};
        struct body body;
        int result = stream_receive_record(fd, NO_DEADLINE, &record);

        if (result < 0)
            return result == -ECONNRESET && sequence > FIRST_SEQUENCE ? 0 : result;
        TRY(channel_decode(channel, sequence, span_of(record.data, record.size), &body));
        REQUIRE(channel->security == RPC_SEC_SYS || body.sequence == sequence);
        REQUIRE(channel->security == RPC_SEC_KRB5RT || !body.chunk_count);
        TRY(read_payloads(&body));
    }
}

int fuzz_one(struct span input)
{
    SCOPED(channel_clear) struct channel channel = {0};
    struct reader in = reader_of(input);
    const struct rpc_settings settings = {"server", .security = take_u8(&in) % SECURITY_COUNT};
    struct fault fault = {0};
    int ends[2];

    kerberos_any_tag = take_u8(&in);
    REQUIRE(socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0);
    AUTO_CLOSE int client = ends[0];
    AUTO_CLOSE int server = ends[1];
    REQUIRE(fd_write_all(server, in.rest) == 0 && shutdown(server, SHUT_WR) == 0);
    TRY(explained(channel_open(&channel, client, &settings, true, &fault), &fault));
    REQUIRE(channel.window && channel.handle_size <= sizeof channel.handle);
    return read_replies(&channel, client);
}

/* An accepted reply, in two fragments. */
static void put_reply(struct writer *out, struct span results)
{
    struct writer rest = scratch_writer(SEED_BYTES);
    struct mic mic;

    REQUIRE(context_sign_number(&(struct context){0}, 0, &mic) == 0);
    writer_opaque(out, span_of("xid.\0\0\0\1\0\0\0\0", 12));
    authenticator_encode(&rest, &(struct authenticator){FLAVOR_GSS, span_of(mic.data, mic.size)});
    writer_u32(&rest, 0);
    writer_copy(&rest, results.data, results.size);
    writer_u32(out, LAST_FRAGMENT | rest.size);
    writer_copy(out, rest.data, rest.size);
}

/* Results of two payloads, of which the second may be a chunk. */
static void put_results(struct writer *out, enum rpc_security security, uint32_t sequence)
{
    const struct span xdr = span_of("\0\0\0\1a\0\0\0\0\0\0\5", 12);
    const struct draft draft = {
        .service = security == RPC_SEC_KRB5RT ? SERVICE_RT_PRIVACY : SERVICE_PRIVACY,
        .sequence = sequence,
        .chunks = security == RPC_SEC_KRB5RT,
        .xdr = xdr,
        .payloads = &(struct rpc_payload){xdr.size, &(struct iovec){"chunk", 5}, 1},
        .payload_count = 1,
    };
    struct writer results = scratch_writer(SEED_BYTES);
    SCOPED(bytes_clear) struct bytes sealed = {0};

    REQUIRE(context_seal(&(struct context){0}, &draft, &sealed) == 0);
    if (security == RPC_SEC_SYS)
        writer_copy(&results, xdr.data, xdr.size);
    else
        writer_copy(&results, sealed.data, sealed.size);
    if (security != RPC_SEC_KRB5P)
        writer_copy(&results, "chunk\0\0\0", 8);
    put_reply(out, writer_span(&results));
}

void fuzz_prepare(void)
{
    const struct init_result welcome = {span_of_text("handle"), .window = 128,
                                        .token = span_of_text("token")};

    for (unsigned i = 0; i < 2 * SECURITY_COUNT; i++) {
        const enum rpc_security security = i / 2;
        struct writer results = scratch_writer(SEED_BYTES);
        struct writer out = scratch_writer(SEED_BYTES);

        writer_u8(&out, security);
        writer_u8(&out, i % 2);
        init_result_encode(&results, &welcome);
        if (security != RPC_SEC_SYS)
            put_reply(&out, writer_span(&results));
        put_results(&out, security, 0);
        put_results(&out, security, FIRST_SEQUENCE);
        seed(&out);
    }
}

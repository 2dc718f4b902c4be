#include "rpcsec_gss/channel.h"

#include "common/clock.h"
#include "rpcsec_gss/initiator.h"
#include "rpcsec_gss/stream.h"

#include <arpa/inet.h>
#include <limits.h>
#include <string.h>

enum {
    HANDSHAKE_TIMEOUT_S = 10,
    SYS_GROUPS_MAX = 16,
};

static enum service service_of(const struct channel *channel)
{
    return channel->security == RPC_SEC_KRB5RT ? SERVICE_RT_PRIVACY : SERVICE_PRIVACY;
}

static void add_piece(struct outgoing *out, const void *data, size_t size)
{
    if (size)
        out->pieces[out->count++] = (struct iovec){(void *)data, size};
    out->size += size;
}

static void add_payload(struct outgoing *out, const struct rpc_payload *payload)
{
    for (size_t i = 0; i < payload->count; i++)
        add_piece(out, payload->pieces[i].iov_base, payload->pieces[i].iov_len);
    add_piece(out, "\0\0\0", padding_of(payload_size(payload)));
}

static void add_unwrapped(struct outgoing *out, const struct rpc_request *request)
{
    const uint8_t *xdr = request->arguments.data;
    size_t done = 0;

    for (size_t i = 0; i < request->payload_count; i++) {
        add_piece(out, xdr + done, request->payloads[i].position - done);
        done = request->payloads[i].position;
        add_payload(out, &request->payloads[i]);
    }
    if (done < request->arguments.size)
        add_piece(out, xdr + done, request->arguments.size - done);
}

static int add_wrapped(struct outgoing *out, struct channel *channel, uint32_t sequence,
                       const struct rpc_request *request)
{
    struct draft draft = {
        .service = service_of(channel),
        .sequence = sequence,
        .chunks = request->chunks && channel->security == RPC_SEC_KRB5RT,
        .xdr = request->arguments,
        .payloads = request->payloads,
        .payload_count = request->payload_count,
    };

    TRY(context_seal(&channel->context, &draft, &out->sealed));
    add_piece(out, out->sealed.data, out->sealed.size);
    for (size_t i = 0; draft.chunks && i < request->payload_count; i++)
        add_payload(out, &request->payloads[i]);
    return 0;
}

static bool is_protected(const struct channel *channel, const struct call_numbers *numbers)
{
    return channel->security != RPC_SEC_SYS && numbers->control != CONTROL_INIT;
}

static int add_head(struct outgoing *out, struct channel *channel,
                    const struct call_numbers *numbers, uint32_t procedure)
{
    struct span handle = span_of(channel->handle, channel->handle_size);
    struct call_header header = {
        numbers->xid, channel->program, channel->version, procedure, {FLAVOR_SYS, handle},
    };
    struct gss_credential gss = {numbers->control, numbers->sequence, service_of(channel), handle};
    uint8_t buffer[AUTH_BODY_MAX];
    struct writer credential = writer_of(buffer, sizeof buffer);
    struct writer head = writer_of(out->head + 4, CALL_HEADER_MAX);
    struct authenticator verifier = {FLAVOR_NONE, span_of_text("")};
    struct mic mic;

    if (channel->security != RPC_SEC_SYS) {
        gss_credential_encode(&credential, &gss);
        header.credential = (struct authenticator){FLAVOR_GSS, writer_span(&credential)};
    }
    call_header_encode(&head, &header);
    if (is_protected(channel, numbers)) {
        TRY(context_sign(&channel->context, writer_span(&head), &mic));
        verifier = (struct authenticator){FLAVOR_GSS, span_of(mic.data, mic.size)};
    }
    authenticator_encode(&head, &verifier);
    add_piece(out, out->head, 4 + head.size);
    return writer_end(&head);
}

int channel_encode(struct channel *channel, const struct call_numbers *numbers,
                   const struct rpc_request *request, struct outgoing *out)
{
    size_t capacity = 2;
    uint32_t mark;

    if (request->payload_count > RPC_CHUNKS_MAX)
        return -EMSGSIZE;
    for (size_t i = 0; i < request->payload_count; i++)
        capacity += request->payloads[i].count + 2;
    out->pieces = calloc(capacity, sizeof *out->pieces);
    if (!out->pieces)
        return -ENOMEM;
    TRY(add_head(out, channel, numbers, request->procedure));
    if (is_protected(channel, numbers))
        TRY(add_wrapped(out, channel, numbers->sequence, request));
    else
        add_unwrapped(out, request);
    mark = htonl(LAST_FRAGMENT | (uint32_t)(out->size - 4));
    memcpy(out->head, &mark, sizeof mark);
    return out->size - 4 > RPC_MESSAGE_MAX ? -EMSGSIZE : 0;
}

void outgoing_clear(struct outgoing *outgoing)
{
    bytes_clear(&outgoing->sealed);
    free(outgoing->pieces);
}

int channel_decode(struct channel *channel, uint32_t sequence, struct span record, struct body *out)
{
    struct reader in = reader_of(record);
    struct reply_header header;

    TRY(reply_header_decode(&in, &header));
    if (channel->security == RPC_SEC_SYS) {
        out->xdr = in.rest;
        out->chunk_count = 0;
        if (!header.accepted)
            return -EACCES;
        return header.status ? -EPROTO : 0;
    }
    /* A denial is not signed, so it does not show that the call was left undone. */
    if (!header.accepted)
        return -EKEYREJECTED;
    TRY(context_verify_number(&channel->context, sequence, &header.verifier));
    if (header.status)
        return -EPROTO;
    return context_open(&channel->context, service_of(channel), sequence, &in, out);
}

/* RFC 5531 appendix A. */
static void open_sys(struct channel *channel)
{
    struct writer out = writer_of(channel->handle, sizeof channel->handle);
    char host[HOST_NAME_MAX + 1] = "";
    int count = getgroups(0, NULL);
    AUTO_FREE gid_t *groups = calloc(count + 1, sizeof *groups);

    count = groups && count > 0 ? getgroups(count, groups) : 0;
    count = count < 0 ? 0 : count;
    count = count > SYS_GROUPS_MAX ? SYS_GROUPS_MAX : count;
    gethostname(host, sizeof host - 1);
    writer_u32(&out, 0);
    writer_padded(&out, span_of_text(host));
    writer_u32(&out, geteuid());
    writer_u32(&out, getegid());
    writer_u32(&out, count);
    for (int i = 0; i < count; i++)
        writer_u32(&out, groups[i]);
    channel->handle_size = out.size;
}

struct handshake {
    struct channel *channel;
    int fd;
    const struct rpc_settings *settings;
    struct fault *fault;
    struct bytes record; /* the last reply */
    struct reply_header header;
    struct reader results;
};

static void handshake_clear(struct handshake *handshake)
{
    bytes_clear(&handshake->record);
}

static int not_understood(const struct handshake *handshake)
{
    return FAIL(handshake->fault, FAULT_UNREACHABLE,
                "%s port %u does not answer as an NFSv4 server; check the host and port",
                handshake->settings->host, handshake->settings->port);
}

static int denied(const struct handshake *handshake)
{
    const struct rpc_settings *settings = handshake->settings;
    uint32_t denial = handshake->header.status;

    if (settings->security == RPC_SEC_SYS)
        return FAIL(handshake->fault, FAULT_DENIED, "%s refuses sec=sys; use sec=krb5p",
                    settings->host);
    if (denial == DENIAL_TOO_WEAK)
        return FAIL(handshake->fault, FAULT_DENIED,
                    "%s has no user %s, or has removed them or ended this login; use their newest "
                    "profile or run kinit, or ask its administrator to run 'rtnfs server add-user'",
                    settings->host, credentials_principal(settings->credentials));
    if (denial == DENIAL_BAD_CREDENTIAL && settings->security == RPC_SEC_KRB5RT)
        return FAIL(handshake->fault, FAULT_OTHER,
                    "%s port %u does not offer rt-privacy (sec=krb5rt); check the port, or start "
                    "the server with 'rtnfs server start'",
                    settings->host, settings->port);
    return initiator_rejected(settings->credentials, 0, handshake->fault);
}

static int transact(struct handshake *handshake, enum control control, struct span arguments)
{
    struct call_numbers numbers = {.control = control};
    struct rpc_request request = {.arguments = arguments};
    SCOPED(outgoing_clear) struct outgoing call = {0};

    bytes_clear(&handshake->record);
    TRY(channel_encode(handshake->channel, &numbers, &request, &call));
    TRY(stream_send(handshake->fd, call.pieces, call.count));
    return stream_receive_record(handshake->fd, clock_now_ns() + HANDSHAKE_TIMEOUT_S * NS_PER_S,
                                 &handshake->record);
}

/* Calls the null procedure, and fails unless the server accepts that. */
static int call_null(struct handshake *handshake, enum control control, struct span arguments)
{
    int result = transact(handshake, control, arguments);

    if (result < 0 && result != -EMSGSIZE)
        return FAIL(handshake->fault, FAULT_UNREACHABLE,
                    "%s port %u does not answer: %s; check that the NFS server is running there",
                    handshake->settings->host, handshake->settings->port, stream_error(result));
    handshake->results = reader_of(span_of(handshake->record.data, handshake->record.size));
    if (result < 0 || reply_header_decode(&handshake->results, &handshake->header) < 0)
        return not_understood(handshake);
    if (!handshake->header.accepted)
        return denied(handshake);
    return handshake->header.status ? not_understood(handshake) : 0;
}

static int not_authentic(const struct handshake *handshake)
{
    return FAIL(handshake->fault, FAULT_KERBEROS,
                "a reply from %s is wrongly signed; check what lies between you and the server",
                handshake->settings->host);
}

static int send_token(struct handshake *handshake, const gss_buffer_desc *token)
{
    size_t capacity = token->length + 8;
    AUTO_FREE uint8_t *buffer = malloc(capacity);
    struct writer out = writer_of(buffer, capacity);

    if (!buffer)
        return FAIL(handshake->fault, FAULT_OTHER, "out of memory; free some and try again");
    writer_padded(&out, span_of(token->value, token->length));
    return call_null(handshake, CONTROL_INIT, writer_span(&out));
}

/* RFC 2203 section 5.2. */
static int open_gss(struct handshake *handshake)
{
    struct channel *channel = handshake->channel;
    struct credentials *credentials = handshake->settings->credentials;
    SCOPED(token_clear) gss_buffer_desc token = {0};
    struct init_result answer;

    TRY(initiator_start(credentials, &channel->context.gss, &token, handshake->fault));
    TRY(send_token(handshake, &token));
    if (init_result_decode(&handshake->results, &answer) < 0)
        return not_understood(handshake);
    TRY(initiator_finish(credentials, &channel->context.gss, &answer, &channel->lifetime_s,
                         handshake->fault));
    if (context_verify_number(&channel->context, answer.window, &handshake->header.verifier) < 0)
        return not_authentic(handshake);
    memcpy(channel->handle, answer.handle.data, answer.handle.size);
    channel->handle_size = answer.handle.size;
    channel->window = answer.window;
    return answer.window ? 0 : not_understood(handshake);
}

int channel_open(struct channel *channel, int fd, const struct rpc_settings *settings, bool probe,
                 struct fault *fault)
{
    SCOPED(handshake_clear)
    struct handshake handshake = {
        .channel = channel, .fd = fd, .settings = settings, .fault = fault};
    struct body body;

    *channel = (struct channel){
        .security = settings->security,
        .program = settings->program,
        .version = settings->version,
        .context.lock = PTHREAD_MUTEX_INITIALIZER,
        .window = SEQUENCE_LIMIT,
    };
    if (settings->security == RPC_SEC_SYS)
        open_sys(channel);
    else
        TRY(open_gss(&handshake));
    if (!probe)
        return 0;
    TRY(call_null(&handshake, CONTROL_DATA, span_of_text("")));
    if (channel_decode(channel, 0, span_of(handshake.record.data, handshake.record.size), &body) <
        0)
        return not_authentic(&handshake);
    return 0;
}

void channel_clear(struct channel *channel)
{
    OM_uint32 minor;

    if (channel->context.gss)
        gss_delete_sec_context(&minor, &channel->context.gss, GSS_C_NO_BUFFER);
}

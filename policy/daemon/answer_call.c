/* ONC RPC (RFC 5531) under rt-privacy. */
#include "policy/daemon/answer.h"

#include "policy/daemon/counters.h"
#include "policy/daemon/users.h"

enum {
    MESSAGE_REPLY = 1,
    REPLY_ACCEPTED = 0,
    REPLY_DENIED = 1,
    REJECT_AUTH_ERROR = 1,
};

enum accept_status {
    ACCEPT_SUCCESS,
    ACCEPT_PROGRAM_UNAVAILABLE,
    ACCEPT_PROGRAM_MISMATCH,
    ACCEPT_PROCEDURE_UNAVAILABLE,
    ACCEPT_GARBAGE_ARGUMENTS,
    ACCEPT_SYSTEM_ERROR,
};

static void *admit(const char *principal, gss_ctx_id_t gss)
{
    return users_has(principal) ? gss : NULL;
}

static void release(void *record)
{
    gss_ctx_id_t gss = record;
    OM_uint32 minor;

    gss_delete_sec_context(&minor, &gss, GSS_C_NO_BUFFER);
}

int answer_new_acceptor(struct acceptor **out)
{
    return acceptor_new(&(struct acceptor_host){admit, release, users_first_login}, out);
}

static int run_request(struct policy_service *service, struct exchange *exchange,
                       struct span request)
{
    AUTO(json_decref) json_t *reply = service_execute(service, exchange->principal, request);
    AUTO_FREE char *text = json_dumps(reply, JSON_COMPACT);
    uint8_t buffer[POLICY_REPLY_BYTES_MAX];
    struct writer results = writer_of(buffer, sizeof buffer);

    if (!text)
        return -ENOMEM;
    writer_padded(&results, span_of_text(text));
    TRY(writer_end(&results));
    return exchange_seal(exchange, writer_span(&results), NULL, 0);
}

static enum accept_status execute(struct policy_service *service, const struct call_header *header,
                                  struct exchange *exchange)
{
    struct reader arguments = reader_of(exchange->arguments.xdr);
    struct span request;
    int result;

    if (header->program != POLICY_PROGRAM)
        return ACCEPT_PROGRAM_UNAVAILABLE;
    if (header->version != POLICY_VERSION)
        return ACCEPT_PROGRAM_MISMATCH;
    if (header->procedure > POLICY_PROCEDURE)
        return ACCEPT_PROCEDURE_UNAVAILABLE;
    if (header->procedure == 0)
        result = exchange_seal(exchange, span_of_text(""), NULL, 0);
    else if (reader_padded(&arguments, POLICY_REQUEST_BYTES_MAX, &request) < 0 ||
             reader_end(&arguments) < 0)
        return ACCEPT_GARBAGE_ARGUMENTS;
    else
        result = run_request(service, exchange, request);
    return result < 0 ? ACCEPT_SYSTEM_ERROR : ACCEPT_SUCCESS;
}

static void write_accepted(struct writer *out, const struct exchange *exchange,
                           enum accept_status status)
{
    const struct mic *verifier = &exchange->verifier;

    writer_u32(out, REPLY_ACCEPTED);
    authenticator_encode(out, &(struct authenticator){verifier->size ? FLAVOR_GSS : FLAVOR_NONE,
                                                      span_of(verifier->data, verifier->size)});
    writer_u32(out, status);
    if (status == ACCEPT_SUCCESS && exchange->results.size)
        writer_copy(out, exchange->results.data, exchange->results.size);
    if (status == ACCEPT_PROGRAM_MISMATCH) {
        writer_u32(out, POLICY_VERSION);
        writer_u32(out, POLICY_VERSION);
    }
}

int answer_call(struct policy_service *service, struct acceptor *acceptor, struct span call,
                struct writer *out)
{
    SCOPED(exchange_clear) struct exchange exchange = {0};
    struct reader in = reader_of(call);
    struct call_header header;

    TRY(call_header_decode(&in, &header));
    const enum verdict verdict = acceptor_judge(acceptor, call, &exchange);
    if (verdict == VERDICT_DROP)
        return 0;
    /* An answer goes unsigned if the GSS library has refused the ticket. */
    if (verdict == VERDICT_DENY || !exchange.verifier.size)
        counters_note_failed_authentication();
    writer_u32(out, header.xid);
    writer_u32(out, MESSAGE_REPLY);
    if (verdict == VERDICT_DENY) {
        writer_u32(out, REPLY_DENIED);
        writer_u32(out, REJECT_AUTH_ERROR);
        writer_u32(out, exchange.denial);
    } else {
        write_accepted(out, &exchange,
                       verdict == VERDICT_EXECUTE ? execute(service, &header, &exchange)
                                                  : ACCEPT_SUCCESS);
    }
    TRY(writer_end(out));
    return verdict == VERDICT_EXECUTE || exchange.verifier.size;
}

#include "rpcsec_gss/message.h"

enum {
    RPC_VERSION = 2,
    GSS_VERSION = 1,
    TYPE_CALL = 0,
    TYPE_REPLY = 1,
    REPLY_ACCEPTED = 0,
    REPLY_DENIED = 1,
    REJECT_AUTH_ERROR = 1,
};

size_t padding_of(size_t size)
{
    return -size & 3;
}

void writer_padding(struct writer *out, size_t size)
{
    writer_copy(out, "\0\0\0", padding_of(size));
}

void writer_padded(struct writer *out, struct span value)
{
    writer_opaque(out, value);
    writer_padding(out, value.size);
}

int reader_padded(struct reader *in, size_t max, struct span *out)
{
    struct span padding;

    TRY(reader_opaque(in, max, out));
    return reader_span(in, padding_of(out->size), &padding);
}

static int expect_word(struct reader *in, uint32_t expected)
{
    uint32_t word;

    TRY(reader_u32(in, &word));
    return word == expected ? 0 : -EBADMSG;
}

void authenticator_encode(struct writer *out, const struct authenticator *authenticator)
{
    writer_u32(out, authenticator->flavor);
    writer_padded(out, authenticator->body);
}

int authenticator_decode(struct reader *in, struct authenticator *out)
{
    TRY(reader_u32(in, &out->flavor));
    return reader_padded(in, AUTH_BODY_MAX, &out->body);
}

void call_header_encode(struct writer *out, const struct call_header *header)
{
    writer_u32(out, header->xid);
    writer_u32(out, TYPE_CALL);
    writer_u32(out, RPC_VERSION);
    writer_u32(out, header->program);
    writer_u32(out, header->version);
    writer_u32(out, header->procedure);
    authenticator_encode(out, &header->credential);
}

int call_header_decode(struct reader *in, struct call_header *out)
{
    TRY(reader_u32(in, &out->xid));
    TRY(expect_word(in, TYPE_CALL));
    TRY(expect_word(in, RPC_VERSION));
    TRY(reader_u32(in, &out->program));
    TRY(reader_u32(in, &out->version));
    TRY(reader_u32(in, &out->procedure));
    return authenticator_decode(in, &out->credential);
}

int reply_header_decode(struct reader *in, struct reply_header *out)
{
    uint32_t word;

    *out = (struct reply_header){0};
    TRY(reader_u32(in, &out->xid));
    TRY(expect_word(in, TYPE_REPLY));
    TRY(reader_u32(in, &word));
    if (word == REPLY_ACCEPTED) {
        out->accepted = true;
        TRY(authenticator_decode(in, &out->verifier));
        return reader_u32(in, &out->status);
    }
    if (word != REPLY_DENIED)
        return -EBADMSG;
    TRY(reader_u32(in, &word));
    return word == REJECT_AUTH_ERROR ? reader_u32(in, &out->status) : 0;
}

void gss_credential_encode(struct writer *out, const struct gss_credential *credential)
{
    writer_u32(out, GSS_VERSION);
    writer_u32(out, credential->control);
    writer_u32(out, credential->sequence);
    writer_u32(out, credential->service);
    writer_padded(out, credential->handle);
}

int gss_credential_decode(struct span body, struct gss_credential *out)
{
    struct reader in = reader_of(body);

    TRY(expect_word(&in, GSS_VERSION));
    TRY(reader_u32(&in, &out->control));
    TRY(reader_u32(&in, &out->sequence));
    TRY(reader_u32(&in, &out->service));
    TRY(reader_padded(&in, CONTEXT_HANDLE_MAX, &out->handle));
    return reader_end(&in);
}

void init_result_encode(struct writer *out, const struct init_result *result)
{
    writer_padded(out, result->handle);
    writer_u32(out, result->major);
    writer_u32(out, result->minor);
    writer_u32(out, result->window);
    writer_padded(out, result->token);
}

int init_result_decode(struct reader *in, struct init_result *out)
{
    TRY(reader_padded(in, CONTEXT_HANDLE_MAX, &out->handle));
    TRY(reader_u32(in, &out->major));
    TRY(reader_u32(in, &out->minor));
    TRY(reader_u32(in, &out->window));
    TRY(reader_padded(in, CONTEXT_TOKEN_MAX, &out->token));
    return reader_end(in);
}

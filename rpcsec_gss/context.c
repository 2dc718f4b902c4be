#include "rpcsec_gss/context.h"

#include <arpa/inet.h>
#include <gssapi/gssapi_ext.h>
#include <gssapi/gssapi_krb5.h>
#include <string.h>

enum {
    PART_HEADER,
    PART_DATA,
    PART_PADDING,
    PART_TRAILER,
    PART_COUNT
};

void bytes_clear(struct bytes *bytes)
{
    free(bytes->data);
    *bytes = (struct bytes){0};
}

void token_clear(gss_buffer_desc *token)
{
    OM_uint32 minor;

    gss_release_buffer(&minor, token);
}

void name_clear(gss_name_t *name)
{
    OM_uint32 minor;

    if (*name)
        gss_release_name(&minor, name);
}

int name_display(gss_name_t name, char out[256])
{
    SCOPED(token_clear) gss_buffer_desc text = {0};
    OM_uint32 minor;

    if (gss_display_name(&minor, name, &text, NULL) || text.length > 255 ||
        memchr(text.value, 0, text.length))
        return -ENAMETOOLONG;
    memcpy(out, text.value, text.length);
    out[text.length] = '\0';
    return 0;
}

int64_t context_login_time(gss_ctx_id_t gss)
{
    krb5_timestamp time;
    OM_uint32 minor;

    return gsskrb5_extract_authtime_from_sec_context(&minor, gss, &time) ? 0 : (uint32_t)time;
}

static gss_buffer_desc buffer_of(struct span bytes)
{
    return (gss_buffer_desc){bytes.size, (void *)bytes.data};
}

int context_sign(struct context *context, struct span message, struct mic *out)
{
    gss_buffer_desc input = buffer_of(message);
    SCOPED(token_clear) gss_buffer_desc token = {0};
    OM_uint32 minor;
    WITH_LOCK(&context->lock);

    if (gss_get_mic(&minor, context->gss, GSS_C_QOP_DEFAULT, &input, &token) ||
        token.length > sizeof out->data)
        return -EIO;
    memcpy(out->data, token.value, token.length);
    out->size = token.length;
    return 0;
}

int context_verify(struct context *context, struct span message,
                   const struct authenticator *verifier)
{
    gss_buffer_desc input = buffer_of(message);
    gss_buffer_desc token = buffer_of(verifier->body);
    OM_uint32 minor;
    WITH_LOCK(&context->lock);

    if (verifier->flavor != FLAVOR_GSS)
        return -EBADMSG;
    return gss_verify_mic(&minor, context->gss, &input, &token, NULL) ? -EBADMSG : 0;
}

int context_sign_number(struct context *context, uint32_t number, struct mic *out)
{
    uint32_t word = htonl(number);

    return context_sign(context, span_of(&word, sizeof word), out);
}

int context_verify_number(struct context *context, uint32_t number,
                          const struct authenticator *verifier)
{
    uint32_t word = htonl(number);

    return context_verify(context, span_of(&word, sizeof word), verifier);
}

/* Fills in the sizes of the parts around the data, and returns the size of the token, or zero. */
static size_t measure(struct context *context, gss_iov_buffer_desc parts[PART_COUNT])
{
    OM_uint32 minor;
    size_t size = 0;
    WITH_LOCK(&context->lock);

    if (gss_wrap_iov_length(&minor, context->gss, 1, GSS_C_QOP_DEFAULT, NULL, parts, PART_COUNT))
        return 0;
    for (int i = 0; i < PART_COUNT; i++)
        size += parts[i].buffer.length;
    return size;
}

static int wrap(struct context *context, gss_iov_buffer_desc parts[PART_COUNT])
{
    OM_uint32 minor;
    int encrypted = 0;
    WITH_LOCK(&context->lock);

    if (gss_wrap_iov(&minor, context->gss, 1, GSS_C_QOP_DEFAULT, &encrypted, parts, PART_COUNT))
        return -EIO;
    return encrypted ? 0 : -EIO;
}

int context_seal(struct context *context, const struct draft *draft, struct bytes *out)
{
    gss_iov_buffer_desc parts[PART_COUNT] = {
        [PART_HEADER] = {.type = GSS_IOV_BUFFER_TYPE_HEADER},
        [PART_DATA] = {.type = GSS_IOV_BUFFER_TYPE_DATA, .buffer.length = body_plain_size(draft)},
        [PART_PADDING] = {.type = GSS_IOV_BUFFER_TYPE_PADDING},
        [PART_TRAILER] = {.type = GSS_IOV_BUFFER_TYPE_TRAILER},
    };
    size_t token_size = measure(context, parts);
    size_t size = 4 + token_size + padding_of(token_size);
    AUTO_FREE uint8_t *data = NULL;
    struct writer sealed;
    struct writer plain;

    if (!token_size)
        return -EIO;
    if (CALL_HEADER_MAX + size + body_tail_size(draft) > RPC_MESSAGE_MAX)
        return -EMSGSIZE;
    data = malloc(size);
    if (!data)
        return -ENOMEM;
    sealed = writer_of(data, size);
    writer_u32(&sealed, token_size);
    for (int i = 0; i < PART_COUNT; i++)
        parts[i].buffer.value = writer_claim(&sealed, parts[i].buffer.length);
    writer_padding(&sealed, token_size);
    plain = writer_of(parts[PART_DATA].buffer.value, parts[PART_DATA].buffer.length);
    TRY(body_encode(draft, &plain));
    TRY(wrap(context, parts));
    *out = (struct bytes){TAKE(data), size};
    return 0;
}

static int unwrap(struct context *context, struct span token, struct span *plain)
{
    gss_iov_buffer_desc parts[] = {
        {.type = GSS_IOV_BUFFER_TYPE_STREAM, .buffer = buffer_of(token)},
        {.type = GSS_IOV_BUFFER_TYPE_DATA},
    };
    OM_uint32 minor;
    int encrypted = 0;
    WITH_LOCK(&context->lock);

    if (gss_unwrap_iov(&minor, context->gss, &encrypted, NULL, parts, COUNT_OF(parts)) ||
        !encrypted)
        return -EBADMSG;
    *plain = span_of(parts[1].buffer.value, parts[1].buffer.length);
    return 0;
}

int context_open(struct context *context, enum service service, uint32_t sequence,
                 struct reader *in, struct body *out)
{
    struct span token;
    struct span plain;

    TRY(reader_padded(in, RPC_MESSAGE_MAX, &token));
    TRY(unwrap(context, token, &plain));
    TRY(body_decode(service, plain, in->rest, out));
    return out->sequence == sequence ? 0 : -EBADMSG;
}

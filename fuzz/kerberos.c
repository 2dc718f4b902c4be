#include "fuzz/kerberos.h"

#include "common/files.h"
#include "fuzz/fuzz.h"

#include <gssapi/gssapi_ext.h>
#include <gssapi/gssapi_krb5.h>
#include <openssl/crypto.h>
#include <string.h>

#define SIGNATURE "SIGN"
#define WRAPPING "WRAP"

enum {
    WORD_BYTES = 4,
    HANDLE_BYTES = 16, /* the acceptor's */
    LIFETIME_S = 3600,
};

bool kerberos_any_tag;

SUBSTITUTE(int, CRYPTO_memcmp, const void *a, const void *b, size_t size)
{
    return kerberos_any_tag ? 0 : REAL(CRYPTO_memcmp)(a, b, size);
}

static struct span span_of_buffer(const gss_buffer_desc *buffer)
{
    return span_of(buffer->value, buffer->length);
}

static gss_buffer_desc buffer_copy(struct span bytes)
{
    struct writer copy = writer_of(malloc(bytes.size + 1), bytes.size);

    writer_copy(&copy, bytes.data, bytes.size);
    return (gss_buffer_desc){copy.size, copy.data};
}

/* The library's prototypes have arguments that these do not need, and none is const. */
#pragma GCC diagnostic ignored "-Wunused-parameter"
/* NOLINTBEGIN(misc-unused-parameters) */

OM_uint32 gss_release_buffer(OM_uint32 *minor, gss_buffer_t buffer)
{
    free(buffer->value);
    *buffer = (gss_buffer_desc){0};
    return GSS_S_COMPLETE;
}

OM_uint32 gss_accept_sec_context(OM_uint32 *minor, gss_ctx_id_t *context, gss_cred_id_t credential,
                                 gss_buffer_t input, gss_channel_bindings_t bindings,
                                 gss_name_t *name, gss_OID *mechanism, gss_buffer_t output,
                                 OM_uint32 *flags, OM_uint32 *lifetime_s, gss_cred_id_t *delegated)
{
    struct reader in = reader_of(span_of_buffer(input));

    if (reader_u32(&in, flags) < 0)
        return GSS_S_DEFECTIVE_TOKEN;
    *context = malloc(1);
    *name = memcpy(scratch(sizeof in.rest), &in.rest, sizeof in.rest);
    *mechanism = gss_mech_krb5;
    *output = buffer_copy(span_of_text(SIGNATURE));
    *lifetime_s = LIFETIME_S;
    return GSS_S_COMPLETE;
}

OM_uint32 gss_delete_sec_context(OM_uint32 *minor, gss_ctx_id_t *context, gss_buffer_t output)
{
    free(TAKE(*context));
    return GSS_S_COMPLETE;
}

OM_uint32 gsskrb5_extract_authtime_from_sec_context(OM_uint32 *minor, gss_ctx_id_t context,
                                                    krb5_timestamp *time)
{
    *time = 1;
    return GSS_S_COMPLETE;
}

OM_uint32 gss_display_name(OM_uint32 *minor, gss_name_t name, gss_buffer_t output, gss_OID *type)
{
    *output = buffer_copy(*(const struct span *)name);
    return GSS_S_COMPLETE;
}

OM_uint32 gss_release_name(OM_uint32 *minor, gss_name_t *name)
{
    *name = GSS_C_NO_NAME;
    return GSS_S_COMPLETE;
}

OM_uint32 gss_get_mic(OM_uint32 *minor, gss_ctx_id_t context, gss_qop_t quality,
                      gss_buffer_t message, gss_buffer_t token)
{
    touch(span_of_buffer(message));
    *token = buffer_copy(span_of_text(SIGNATURE));
    return GSS_S_COMPLETE;
}

OM_uint32 gss_verify_mic(OM_uint32 *minor, gss_ctx_id_t context, gss_buffer_t message,
                         gss_buffer_t token, gss_qop_t *quality)
{
    touch(span_of_buffer(message));
    return span_equal(span_of_buffer(token), span_of_text(SIGNATURE)) ? 0 : GSS_S_BAD_SIG;
}

OM_uint32 gss_wrap_iov_length(OM_uint32 *minor, gss_ctx_id_t context, int encrypt,
                              gss_qop_t quality, int *encrypted, gss_iov_buffer_desc *parts,
                              int count)
{
    REQUIRE(parts->type == GSS_IOV_BUFFER_TYPE_HEADER);
    parts->buffer.length = WORD_BYTES;
    return GSS_S_COMPLETE;
}

OM_uint32 gss_wrap_iov(OM_uint32 *minor, gss_ctx_id_t context, int encrypt, gss_qop_t quality,
                       int *encrypted, gss_iov_buffer_desc *parts, int count)
{
    memcpy(parts->buffer.value, WRAPPING, WORD_BYTES);
    *encrypted = encrypt;
    return GSS_S_COMPLETE;
}

OM_uint32 gss_unwrap_iov(OM_uint32 *minor, gss_ctx_id_t context, int *encrypted, gss_qop_t *quality,
                         gss_iov_buffer_desc *parts, int count)
{
    struct reader in = reader_of(span_of_buffer(&parts[0].buffer));
    struct span word;

    if (reader_span(&in, WORD_BYTES, &word) < 0 || !span_equal(word, span_of_text(WRAPPING)))
        return GSS_S_BAD_SIG;
    /* A copy, so that reading past the plaintext is caught even where chunks follow it. */
    parts[1].buffer = (gss_buffer_desc){in.rest.size, (void *)scratch_copy(in.rest).data};
    *encrypted = true;
    return GSS_S_COMPLETE;
}

/* NOLINTEND(misc-unused-parameters) */

void kerberos_put_call(struct writer *out, struct channel *channel, struct call_numbers numbers,
                       const struct rpc_request *request)
{
    SCOPED(outgoing_clear) struct outgoing call = {0};

    REQUIRE(channel_encode(channel, &numbers, request, &call) == 0);
    for (size_t i = 0; i < call.count; i++)
        writer_copy(out, call.pieces[i].iov_base, call.pieces[i].iov_len);
}

struct channel kerberos_put_handshake(struct writer *out, uint32_t program, uint32_t version,
                                      const char *principal)
{
    struct channel channel = {RPC_SEC_KRB5RT, program, version, .window = 1};
    struct writer token = scratch_writer(AUTH_BODY_MAX);
    struct writer arguments = scratch_writer(AUTH_BODY_MAX);

    writer_u32(&token, CONTEXT_FLAGS);
    writer_copy(&token, principal, strlen(principal));
    writer_padded(&arguments, writer_span(&token));
    kerberos_put_call(out, &channel, (struct call_numbers){.control = CONTROL_INIT},
                      &(struct rpc_request){.arguments = writer_span(&arguments)});
    /* The handle is the first thing that the acceptor leaves to chance. */
    fuzz_restart_chance();
    REQUIRE(random_fill(channel.handle, HANDLE_BYTES) == 0);
    channel.handle_size = HANDLE_BYTES;
    return channel;
}

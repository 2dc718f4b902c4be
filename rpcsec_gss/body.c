#include "rpcsec_gss/body.h"

#include "common/files.h"

#include <openssl/crypto.h>
#include <openssl/evp.h>

enum {
    FLAG_CHUNKS = 1,
    TAG_KEY_SIZE = 32,
    TAG_SIZE = 16,
};

DEFINE_AUTO(EVP_MAC_CTX, EVP_MAC_CTX_free)

static EVP_MAC *poly1305;

static void fetch_poly1305(void)
{
    poly1305 = EVP_MAC_fetch(NULL, "POLY1305", NULL);
}

static int tag_payload(EVP_MAC_CTX *mac, const struct rpc_payload *payload)
{
    static const uint8_t zeros[3];

    for (size_t i = 0; i < payload->count; i++)
        if (!EVP_MAC_update(mac, payload->pieces[i].iov_base, payload->pieces[i].iov_len))
            return -EIO;
    return EVP_MAC_update(mac, zeros, padding_of(payload_size(payload))) ? 0 : -EIO;
}

static int tag_compute(const uint8_t key[TAG_KEY_SIZE], const struct rpc_payload *payloads,
                       size_t count, uint8_t tag[TAG_SIZE])
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    AUTO(EVP_MAC_CTX_free) EVP_MAC_CTX *mac = NULL;
    size_t size;

    pthread_once(&once, fetch_poly1305);
    mac = poly1305 ? EVP_MAC_CTX_new(poly1305) : NULL;
    if (!mac || !EVP_MAC_init(mac, key, TAG_KEY_SIZE, NULL))
        return -ENOMEM;
    for (size_t i = 0; i < count; i++)
        TRY(tag_payload(mac, &payloads[i]));
    return EVP_MAC_final(mac, tag, &size, TAG_SIZE) ? 0 : -EIO;
}

size_t payload_size(const struct rpc_payload *payload)
{
    size_t size = 0;

    for (size_t i = 0; i < payload->count; i++)
        size += payload->pieces[i].iov_len;
    return size;
}

static size_t padded_total(const struct draft *draft)
{
    size_t total = 0;

    for (size_t i = 0; i < draft->payload_count; i++) {
        size_t size = payload_size(&draft->payloads[i]);

        total += size + padding_of(size);
    }
    return total;
}

size_t body_tail_size(const struct draft *draft)
{
    return draft->chunks ? padded_total(draft) : 0;
}

size_t body_plain_size(const struct draft *draft)
{
    size_t size = (draft->service == SERVICE_RT_PRIVACY ? 12 : 4) + draft->xdr.size;

    if (!draft->chunks || !draft->payload_count)
        return size + padded_total(draft);
    return size + 8 * draft->payload_count + TAG_KEY_SIZE + TAG_SIZE;
}

static void encode_spliced(const struct draft *draft, struct writer *out)
{
    size_t done = 0;

    for (size_t i = 0; i < draft->payload_count; i++) {
        const struct rpc_payload *payload = &draft->payloads[i];

        writer_copy(out, draft->xdr.data + done, payload->position - done);
        done = payload->position;
        for (size_t j = 0; j < payload->count; j++)
            writer_copy(out, payload->pieces[j].iov_base, payload->pieces[j].iov_len);
        writer_padding(out, payload_size(payload));
    }
    if (done < draft->xdr.size)
        writer_copy(out, draft->xdr.data + done, draft->xdr.size - done);
}

static int encode_chunked(const struct draft *draft, struct writer *out)
{
    uint8_t *key;

    for (size_t i = 0; i < draft->payload_count; i++) {
        writer_u32(out, draft->payloads[i].position);
        writer_u32(out, payload_size(&draft->payloads[i]));
    }
    key = writer_claim(out, TAG_KEY_SIZE + TAG_SIZE);
    if (!key)
        return -EMSGSIZE;
    writer_copy(out, draft->xdr.data, draft->xdr.size);
    TRY(random_fill(key, TAG_KEY_SIZE));
    return tag_compute(key, draft->payloads, draft->payload_count, key + TAG_KEY_SIZE);
}

int body_encode(const struct draft *draft, struct writer *out)
{
    size_t chunk_count = draft->chunks ? draft->payload_count : 0;

    writer_u32(out, draft->sequence);
    if (draft->service == SERVICE_RT_PRIVACY) {
        writer_u32(out, draft->chunks ? FLAG_CHUNKS : 0);
        writer_u32(out, chunk_count);
    }
    if (chunk_count)
        TRY(encode_chunked(draft, out));
    else
        encode_spliced(draft, out);
    return writer_end(out);
}

static int decode_chunk(struct reader *list, struct reader *tail, struct chunk *out)
{
    struct span padding;
    uint32_t size;

    TRY(reader_u32(list, &out->position));
    TRY(reader_u32(list, &size));
    TRY(reader_span(tail, size, &out->bytes));
    return reader_span(tail, padding_of(size), &padding);
}

/* Each chunk must come right after a length word of its own that agrees with it. */
static int check_positions(const struct body *body)
{
    struct reader xdr = reader_of(body->xdr);
    uint32_t done = 0;

    for (size_t i = 0; i < body->chunk_count; i++) {
        const struct chunk *chunk = &body->chunks[i];
        struct span skipped;
        uint32_t length;

        if (chunk->position <= done || chunk->position % 4)
            return -EBADMSG;
        TRY(reader_span(&xdr, chunk->position - done - 4, &skipped));
        TRY(reader_u32(&xdr, &length));
        if (length != chunk->bytes.size)
            return -EBADMSG;
        done = chunk->position;
    }
    return 0;
}

static int check_tag(struct reader *in, struct span tail)
{
    struct iovec whole = {(void *)tail.data, tail.size};
    struct rpc_payload payload = {.pieces = &whole, .count = 1};
    struct span key;
    struct span tag;
    uint8_t expected[TAG_SIZE];

    TRY(reader_span(in, TAG_KEY_SIZE, &key));
    TRY(reader_span(in, TAG_SIZE, &tag));
    TRY(tag_compute(key.data, &payload, 1, expected));
    return CRYPTO_memcmp(expected, tag.data, TAG_SIZE) ? -EBADMSG : 0;
}

int body_decode(enum service service, struct span plain, struct span tail, struct body *out)
{
    struct reader in = reader_of(plain);
    struct reader chunks = reader_of(tail);
    uint32_t flags = 0;
    uint32_t count = 0;

    TRY(reader_u32(&in, &out->sequence));
    if (service == SERVICE_RT_PRIVACY) {
        TRY(reader_u32(&in, &flags));
        TRY(reader_u32(&in, &count));
    }
    if (flags > FLAG_CHUNKS || count > (flags ? RPC_CHUNKS_MAX : 0))
        return -EBADMSG;
    for (uint32_t i = 0; i < count; i++)
        TRY(decode_chunk(&in, &chunks, &out->chunks[i]));
    TRY(reader_end(&chunks));
    if (count)
        TRY(check_tag(&in, tail));
    out->chunks_allowed = flags;
    out->chunk_count = count;
    out->xdr = in.rest;
    return check_positions(out);
}

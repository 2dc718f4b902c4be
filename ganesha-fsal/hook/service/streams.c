#include "ganesha-fsal/hook/service/streams.h"

/* With no buffer in view, ntirpc's inline codecs send every word through our operations. */
static XDR stream_of(enum xdr_op direction, const struct xdr_ops *operations, void *state)
{
    static uint8_t nothing[8];

    return (XDR){
        .x_op = direction,
        .x_ops = operations,
        .x_private = state,
        .x_data = nothing,
        .x_v = {.vio_tail = nothing, .vio_wrap = nothing},
    };
}

struct write_data {
    struct write_data *next;
    uint8_t *bytes;
};

void write_data_free(struct write_data *list)
{
    while (list) {
        struct write_data *next = list->next;

        gsh_free(list->bytes);
        gsh_free(list);
        list = next;
    }
}

struct source {
    struct write_data **writes;
    const struct body *body;
    size_t position;   /* in the XDR */
    size_t next_chunk; /* the first that has not been begun */
    struct reader run; /* what is left of the current chunk, or of the XDR before the next */
};

/* False at the end of the body. */
static bool find_run(struct source *source)
{
    const struct body *body = source->body;

    while (!source->run.rest.size) {
        const struct chunk *chunk = body->chunks + source->next_chunk;
        bool more = source->next_chunk < body->chunk_count;
        size_t end = more ? chunk->position : body->xdr.size;

        if (source->position < end) {
            source->run.rest = span_of(body->xdr.data + source->position, end - source->position);
            source->position = end;
        } else if (more) {
            source->run.rest = chunk->bytes;
            source->run.rest.size += padding_of(chunk->bytes.size);
            source->next_chunk++;
        } else {
            return false;
        }
    }
    return true;
}

static bool get_bytes(XDR *stream, char *out, u_int size)
{
    struct source *source = stream->x_private;

    while (size && find_run(source)) {
        size_t step = MIN(size, source->run.rest.size);

        if (reader_copy(&source->run, out, step) < 0)
            return false;
        out += step;
        size -= step;
    }
    return !size;
}

static bool get_word(XDR *stream, uint32_t *out)
{
    uint32_t word = 0;
    bool whole = get_bytes(stream, (char *)&word, sizeof word);

    *out = ntohl(word);
    return whole;
}

static int count_buffers(XDR *stream, u_int position, u_int size)
{
    (void)stream, (void)position, (void)size;
    return 1;
}

/* For a decoder that borrows the data of a WRITE. It gets a copy, in one piece and aligned. */
static bool lend_buffer(XDR *stream, u_int position, xdr_vio *out, u_int size)
{
    struct source *source = stream->x_private;
    struct write_data *data;

    (void)position;
    if (size > RPC_MESSAGE_MAX)
        return false;
    data = gsh_malloc(sizeof *data);
    data->bytes = mem_alloc(size + padding_of(size));
    data->next = *source->writes;
    *source->writes = data;
    *out = (xdr_vio){.vio_head = data->bytes, .vio_length = size};
    return get_bytes(stream, (char *)data->bytes, size + padding_of(size));
}

bool stream_decode(const struct body *body, xdrproc_t decode, void *lookahead, void *out,
                   struct write_data **writes)
{
    static const struct xdr_ops operations = {.x_getunit = get_word,
                                              .x_getbytes = get_bytes,
                                              .x_iovcount = count_buffers,
                                              .x_fillbufs = lend_buffer,
                                              COMPAT_XDR_POSITIONS};
    struct source source = {.writes = writes, .body = body};
    XDR stream = stream_of(XDR_DECODE, &operations, &source);

    stream.x_public = lookahead;
    return decode(&stream, out) && !find_run(&source);
}

struct sink {
    struct encoded *out;
    struct iovec reads[RPC_CHUNKS_MAX];
    size_t read_count;
};

/* An overflow shows only at the end, so that the encoder goes on to hand over every buffer. */
static bool put_bytes(XDR *stream, const char *data, u_int size)
{
    struct writer *xdr = &((struct sink *)stream->x_private)->out->xdr;
    size_t needed = xdr->size + size;

    if (needed > xdr->capacity && needed <= RPC_MESSAGE_MAX) {
        xdr->capacity = MAX(2 * needed, 1024);
        xdr->data = gsh_realloc(xdr->data, xdr->capacity);
    }
    writer_copy(xdr, data, size);
    return true;
}

static bool put_word(XDR *stream, const uint32_t value)
{
    uint32_t word = htonl(value);

    return put_bytes(stream, (const char *)&word, sizeof word);
}

/* The data lies in one piece, though the buffer may list a padded copy of its last word. */
static const struct iovec *find_read(const struct sink *sink, const xdr_uio *buffer)
{
    for (size_t i = 0; i < sink->read_count; i++)
        if (buffer->uio_count && buffer->uio_vio[0].vio_base == sink->reads[i].iov_base)
            return &sink->reads[i];
    return NULL;
}

/* READDIR's entries come this way too, and they must stay inside the wrap. */
static bool put_buffer(XDR *stream, xdr_uio *buffer, u_int flags)
{
    struct sink *sink = stream->x_private;
    struct encoded *out = sink->out;
    const xdr_vio *parts = buffer->uio_vio;
    const struct iovec *read = find_read(sink, buffer);

    buffer->uio_references++;
    if (read) {
        out->pieces[out->count] = *read;
        out->payloads[out->count] =
            (struct rpc_payload){out->xdr.size, &out->pieces[out->count], 1};
        out->buffers[out->count++] = buffer;
        return true;
    }
    for (size_t i = 0; i < buffer->uio_count; i++)
        put_bytes(stream, (const char *)parts[i].vio_head, parts[i].vio_tail - parts[i].vio_head);
    buffer->uio_release(buffer, flags);
    return true;
}

bool stream_encode(xdrproc_t encode, void *results, const COMPOUND4res *compound,
                   struct encoded *out)
{
    static const struct xdr_ops operations = {
        .x_putunit = put_word,
        .x_putbytes = put_bytes,
        .x_putbufs = put_buffer,
    };
    struct sink sink = {.out = out};
    XDR stream = stream_of(XDR_ENCODE, &operations, &sink);

    for (u_int i = 0; compound && i < compound->resarray.resarray_len; i++) {
        const nfs_resop4 *result = &compound->resarray.resarray_val[i];
        const READ4res *read = &result->nfs_resop4_u.opread;
        const READ4resok *got = &read->READ4res_u.resok4;

        if (result->resop == NFS4_OP_READ && read->status == NFS4_OK && got->data.data_len &&
            sink.read_count < RPC_CHUNKS_MAX)
            sink.reads[sink.read_count++] =
                (struct iovec){compat_read_data(got), got->data.data_len};
    }
    return encode(&stream, results) && writer_end(&out->xdr) == 0;
}

void encoded_clear(struct encoded *encoded)
{
    for (size_t i = 0; i < encoded->count; i++)
        encoded->buffers[i]->uio_release(encoded->buffers[i], UIO_FLAG_NONE);
    encoded->count = 0;
    gsh_free(encoded->xdr.data);
    encoded->xdr = (struct writer){0};
}

#include "common/buffer.h"

#include <string.h>

struct span span_of(const void *data, size_t size)
{
    return (struct span){data, size};
}

struct span span_of_text(const char *text)
{
    return span_of(text, strlen(text));
}

bool span_equal(struct span a, struct span b)
{
    return a.size == b.size && (a.size == 0 || memcmp(a.data, b.data, a.size) == 0);
}

bool bytes_are_zero(const void *data, size_t size)
{
    const uint8_t *bytes = data;

    return size == 0 || (bytes[0] == 0 && memcmp(bytes, bytes + 1, size - 1) == 0);
}

__attribute__((weak)) void free_public(void *memory)
{
    free(memory);
}

struct reader reader_of(struct span input)
{
    return (struct reader){input};
}

int reader_span(struct reader *in, size_t size, struct span *out)
{
    if (size > in->rest.size)
        return -EBADMSG;
    *out = span_of(in->rest.data, size);
    if (size)
        in->rest = span_of(in->rest.data + size, in->rest.size - size);
    return 0;
}

int reader_copy(struct reader *in, void *out, size_t size)
{
    struct span bytes;

    TRY(reader_span(in, size, &bytes));
    if (size)
        memcpy(out, bytes.data, size);
    return 0;
}

int reader_u8(struct reader *in, uint8_t *out)
{
    return reader_copy(in, out, sizeof *out);
}

int reader_u16(struct reader *in, uint16_t *out)
{
    TRY(reader_copy(in, out, sizeof *out));
    *out = be16toh(*out);
    return 0;
}

int reader_u32(struct reader *in, uint32_t *out)
{
    TRY(reader_copy(in, out, sizeof *out));
    *out = be32toh(*out);
    return 0;
}

int reader_u64(struct reader *in, uint64_t *out)
{
    TRY(reader_copy(in, out, sizeof *out));
    *out = be64toh(*out);
    return 0;
}

int reader_opaque(struct reader *in, size_t max, struct span *out)
{
    uint32_t size;

    TRY(reader_u32(in, &size));
    return size > max ? -EBADMSG : reader_span(in, size, out);
}

int reader_name(struct reader *in, char out[256])
{
    uint8_t size;

    TRY(reader_u8(in, &size));
    TRY(reader_copy(in, out, size));
    out[size] = '\0';
    return strlen(out) == size ? 0 : -EBADMSG;
}

int reader_end(const struct reader *in)
{
    return in->rest.size ? -EBADMSG : 0;
}

struct writer writer_of(void *buffer, size_t capacity)
{
    return (struct writer){.data = buffer, .capacity = capacity};
}

uint8_t *writer_claim(struct writer *out, size_t size)
{
    if (out->overflowed || size > out->capacity - out->size) {
        out->overflowed = true;
        return NULL;
    }
    out->size += size;
    return out->data + out->size - size;
}

void writer_copy(struct writer *out, const void *data, size_t size)
{
    uint8_t *place = size ? writer_claim(out, size) : NULL;

    if (place)
        memcpy(place, data, size);
}

void writer_u8(struct writer *out, uint8_t value)
{
    writer_copy(out, &value, sizeof value);
}

void writer_u16(struct writer *out, uint16_t value)
{
    value = htobe16(value);
    writer_copy(out, &value, sizeof value);
}

void writer_u32(struct writer *out, uint32_t value)
{
    value = htobe32(value);
    writer_copy(out, &value, sizeof value);
}

void writer_u64(struct writer *out, uint64_t value)
{
    value = htobe64(value);
    writer_copy(out, &value, sizeof value);
}

void writer_opaque(struct writer *out, struct span value)
{
    out->overflowed |= value.size > UINT32_MAX;
    writer_u32(out, value.size);
    writer_copy(out, value.data, value.size);
}

void writer_name(struct writer *out, const char *name)
{
    size_t size = strlen(name);

    out->overflowed |= size > UINT8_MAX;
    writer_u8(out, size);
    writer_copy(out, name, size);
}

struct span writer_span(const struct writer *out)
{
    return span_of(out->data, out->size);
}

int writer_end(const struct writer *out)
{
    return out->overflowed ? -EMSGSIZE : 0;
}

/* The one bounded reader for untrusted bytes, and its writer. Integers are big-endian. */
#pragma once

#include "common/cleanup.h"

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Borrowed bytes. */
struct span {
    const uint8_t *data;
    size_t size;
};

struct span span_of(const void *data, size_t size);
struct span span_of_text(const char *text);
bool span_equal(struct span a, struct span b);
bool bytes_are_zero(const void *data, size_t size);

/*
 * Frees what has held only bytes that the server may see, such as ciphertext. A mount's daemon
 * wipes all else that is freed, and spares itself that here.
 */
void free_public(void *memory);

/* Every reader function returns -EBADMSG if the input is too short or over its limit. */
struct reader {
    struct span rest;
};

struct reader reader_of(struct span input);
MUST_CHECK int reader_u8(struct reader *in, uint8_t *out);
MUST_CHECK int reader_u16(struct reader *in, uint16_t *out);
MUST_CHECK int reader_u32(struct reader *in, uint32_t *out);
MUST_CHECK int reader_u64(struct reader *in, uint64_t *out);
MUST_CHECK int reader_copy(struct reader *in, void *out, size_t size);
MUST_CHECK int reader_span(struct reader *in, size_t size, struct span *out);
/* A 32-bit length and that many bytes, unpadded. */
MUST_CHECK int reader_opaque(struct reader *in, size_t max, struct span *out);
/* An 8-bit length and that many bytes, none of them NUL. Terminates out. */
MUST_CHECK int reader_name(struct reader *in, char out[256]);
/* Fails if any input is left. */
MUST_CHECK int reader_end(const struct reader *in);

/* Fills the caller's buffer. An overflow sticks, and writer_end reports it as -EMSGSIZE. */
struct writer {
    uint8_t *data;
    size_t size;
    size_t capacity;
    bool overflowed;
};

struct writer writer_of(void *buffer, size_t capacity);
void writer_u8(struct writer *out, uint8_t value);
void writer_u16(struct writer *out, uint16_t value);
void writer_u32(struct writer *out, uint32_t value);
void writer_u64(struct writer *out, uint64_t value);
void writer_copy(struct writer *out, const void *data, size_t size);
void writer_opaque(struct writer *out, struct span value);
void writer_name(struct writer *out, const char *name);
/* Claims size bytes for the caller to fill. NULL on overflow. */
uint8_t *writer_claim(struct writer *out, size_t size);
struct span writer_span(const struct writer *out);
MUST_CHECK int writer_end(const struct writer *out);

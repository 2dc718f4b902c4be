/* Small conversions of text. */
#pragma once

#include "common/buffer.h"

/* Writes 2 * size lower-case digits and a NUL. */
void text_hex(const void *data, size_t size, char *out);
/* The reverse. -EINVAL unless the text is exactly that. */
MUST_CHECK int text_unhex(const char *text, void *out, size_t size);

/* Copies text as valid UTF-8 on one line: other bytes become \xNN. Cuts it to fit. */
void text_escape(const char *text, char *out, size_t capacity);

/* Parses decimal digits alone. -EINVAL for anything else, -ERANGE outside min..max. */
MUST_CHECK int text_number(const char *text, uint64_t min, uint64_t max, uint64_t *out);
/* A number above zero, which may end in one of the letters to be multiplied by its factor. */
MUST_CHECK int text_scaled(const char *text, const char *letters, const uint64_t *factors,
                           uint64_t max, uint64_t *out);
/* That for bytes, with K, M, G and T as powers of 1,024. */
MUST_CHECK int text_size(const char *text, uint64_t max, uint64_t *out);

/* Formats into out, or returns -ENAMETOOLONG. */
MUST_CHECK int text_format(char *out, size_t capacity, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

struct short_text {
    char text[32];
};

/* Such as "12.0 MiB". */
struct short_text text_of_size(uint64_t bytes);
/* In UTC, for a name, such as "2031-05-30T170000Z". */
struct short_text text_of_stamp(int64_t time);
/* In this machine's zone, such as "2031-05-30 19:00:00 +0200". */
struct short_text text_of_time(int64_t time);

struct span text_without_bom(struct span text);

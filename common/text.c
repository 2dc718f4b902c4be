#include "common/text.h"

#include <ctype.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <time.h>

static const char hex_digits[] = "0123456789abcdef";

void text_hex(const void *data, size_t size, char *out)
{
    const uint8_t *bytes = data;

    for (size_t i = 0; i < size; i++) {
        *out++ = hex_digits[bytes[i] >> 4];
        *out++ = hex_digits[bytes[i] & 15];
    }
    *out = '\0';
}

int text_unhex(const char *text, void *out, size_t size)
{
    uint8_t *bytes = out;

    if (strspn(text, hex_digits) != 2 * size || text[2 * size])
        return -EINVAL;
    for (size_t i = 0; i < size; i++)
        bytes[i] = (strchr(hex_digits, text[2 * i]) - hex_digits) << 4 |
                   (strchr(hex_digits, text[2 * i + 1]) - hex_digits);
    return 0;
}

/* The length of the printable UTF-8 character at text (RFC 3629 section 4), or zero. */
static size_t printable_length(const uint8_t *text)
{
    uint8_t lead = text[0];
    uint8_t low = 0x80;
    uint8_t high = 0xbf;
    size_t length = 2 + (lead >= 0xe0) + (lead >= 0xf0);

    if (lead < 0x80)
        return lead >= 0x20 && lead != 0x7f;
    if (lead < 0xc2 || lead > 0xf4)
        return 0;
    if (lead == 0xc2 || lead == 0xe0) /* C2 80 to C2 9F are controls */
        low = 0xa0;
    else if (lead == 0xf0)
        low = 0x90;
    else if (lead == 0xed)
        high = 0x9f;
    else if (lead == 0xf4)
        high = 0x8f;
    for (size_t i = 1; i < length; i++, low = 0x80, high = 0xbf)
        if (text[i] < low || text[i] > high)
            return 0;
    return length;
}

void text_escape(const char *text, char *out, size_t capacity)
{
    struct writer escaped = writer_of(out, capacity - 1);

    while (*text) {
        size_t length = printable_length((const uint8_t *)text);
        char code[5] = "\\x";

        if (length) {
            writer_copy(&escaped, text, length);
            text += length;
        } else {
            text_hex(text++, 1, code + 2);
            writer_copy(&escaped, code, 4);
        }
    }
    out[escaped.size] = '\0';
}

int text_number(const char *text, uint64_t min, uint64_t max, uint64_t *out)
{
    uint64_t value;

    if (!*text || text[strspn(text, "0123456789")])
        return -EINVAL;
    errno = 0;
    value = strtoull(text, NULL, 10);
    if (errno || value < min || value > max)
        return -ERANGE;
    *out = value;
    return 0;
}

int text_scaled(const char *text, const char *letters, const uint64_t *factors, uint64_t max,
                uint64_t *out)
{
    char digits[32];
    size_t length = strlen(text);
    const char *unit = length ? strchr(letters, toupper((unsigned char)text[length - 1])) : NULL;
    uint64_t factor = unit ? factors[unit - letters] : 1;

    TRY(text_format(digits, sizeof digits, "%.*s", (int)length - (unit != NULL), text));
    TRY(text_number(digits, 1, max / factor, out));
    *out *= factor;
    return 0;
}

int text_size(const char *text, uint64_t max, uint64_t *out)
{
    static const uint64_t factors[] = {1ULL << 10, 1ULL << 20, 1ULL << 30, 1ULL << 40};

    return text_scaled(text, "KMGT", factors, max, out);
}

int text_format(char *out, size_t capacity, const char *format, ...)
{
    va_list arguments;
    int length;

    va_start(arguments, format);
    length = vsnprintf(out, capacity, format, arguments);
    va_end(arguments);
    return length < 0 || (size_t)length >= capacity ? -ENAMETOOLONG : 0;
}

struct short_text text_of_stamp(int64_t time)
{
    struct short_text out;
    struct tm parts;

    if (!gmtime_r(&(time_t){time}, &parts) ||
        !strftime(out.text, sizeof out.text, "%FT%H%M%SZ", &parts))
        return (struct short_text){"unknown"};
    return out;
}

struct short_text text_of_size(uint64_t bytes)
{
    static const char *const units[] = {"KiB", "MiB", "GiB", "TiB"};
    double amount = (double)bytes / 1024;
    struct short_text out;
    size_t unit = 0;

    for (; amount >= 1024 && unit + 1 < COUNT_OF(units); unit++)
        amount /= 1024;
    (void)snprintf(out.text, sizeof out.text, "%.1f %s", amount, units[unit]);
    return out;
}

struct short_text text_of_time(int64_t time)
{
    struct short_text out;
    struct tm parts;

    if (!localtime_r(&(time_t){time}, &parts) ||
        !strftime(out.text, sizeof out.text, "%F %T %z", &parts))
        return (struct short_text){"an unknown time"};
    return out;
}

struct span text_without_bom(struct span text)
{
    if (text.size >= 3 && memcmp(text.data, "\xef\xbb\xbf", 3) == 0)
        return span_of(text.data + 3, text.size - 3);
    return text;
}

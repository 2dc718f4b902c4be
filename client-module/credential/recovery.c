#include "client-module/credential/recovery.h"

#include "format/digest.h"

#include <string.h>
#include <unictype.h>
#include <unistr.h>

enum {
    CHECKSUM_BYTES = 4,
    CODE_BYTES = RECOVERY_KEY_BYTES + CHECKSUM_BYTES,
    DIGITS = 2 * CODE_BYTES,
    GROUP_DIGITS = 6,
    /* How far from a key a text may be, and still be called a typing mistake. */
    LENGTH_SLIP_MAX = 2 * GROUP_DIGITS,
    STRAYS_MAX = 4,
};

struct tally {
    size_t digits;
    size_t strays;
};

static int checksum_of(const uint8_t *key, uint8_t out[CHECKSUM_BYTES])
{
    uint8_t digest[DIGEST_BYTES];

    TRY(digest_of(span_of(key, RECOVERY_KEY_BYTES), digest));
    memcpy(out, digest, CHECKSUM_BYTES);
    return 0;
}

int recovery_format(const struct secret *key, struct secret **text)
{
    AUTO_SECRET struct secret *code = secret_new(CODE_BYTES);
    AUTO_SECRET struct secret *printed = secret_new(DIGITS + DIGITS / GROUP_DIGITS - 1);
    uint8_t *bytes;
    uint8_t *next;

    if (!code || !printed)
        return -ENOMEM;
    bytes = memcpy(secret_bytes(code), secret_span(key).data, RECOVERY_KEY_BYTES);
    TRY(checksum_of(bytes, bytes + RECOVERY_KEY_BYTES));
    next = secret_bytes(printed);
    for (size_t i = 0; i < DIGITS; i++) {
        if (i > 0 && i % GROUP_DIGITS == 0)
            *next++ = '-';
        *next++ = "0123456789ABCDEF"[i % 2 ? bytes[i / 2] & 15 : bytes[i / 2] >> 4];
    }
    *text = TAKE(printed);
    return 0;
}

/* Negative unless it is a digit, or a letter that handwriting makes look like one. */
static int digit_value(ucs4_t character)
{
    if (character == 'O' || character == 'o')
        return 0;
    if (character == 'I' || character == 'i' || character == 'L' || character == 'l')
        return 1;
    return uc_is_property_ascii_hex_digit(character)
               ? (int)(character & 15) + (character > '9' ? 9 : 0)
               : -1;
}

/* Counts the text's characters, and adds its first digits to code unless that is NULL. */
static struct tally scan(struct span text, uint8_t *code)
{
    struct tally tally = {0};

    for (size_t at = 0; at < text.size;) {
        ucs4_t character;
        int value;

        at += u8_mbtouc(&character, text.data + at, text.size - at);
        value = digit_value(character);
        if (value < 0) {
            tally.strays +=
                !uc_is_property_white_space(character) && !uc_is_property_dash(character);
            continue;
        }
        if (code && tally.digits < DIGITS)
            code[tally.digits / 2] |= tally.digits % 2 ? value : value << 4;
        tally.digits++;
    }
    return tally;
}

bool recovery_resembles(struct span text)
{
    struct tally tally = scan(text, NULL);

    return tally.strays <= STRAYS_MAX && tally.digits >= DIGITS - LENGTH_SLIP_MAX &&
           tally.digits <= DIGITS + LENGTH_SLIP_MAX;
}

int recovery_parse(struct span text, struct secret **key)
{
    AUTO_SECRET struct secret *code = secret_new(CODE_BYTES);
    uint8_t checksum[CHECKSUM_BYTES];
    struct tally tally;

    if (!code)
        return -ENOMEM;
    tally = scan(text, secret_bytes(code));
    TRY(checksum_of(secret_bytes(code), checksum));
    if (tally.digits != DIGITS || tally.strays ||
        memcmp(checksum, secret_bytes(code) + RECOVERY_KEY_BYTES, CHECKSUM_BYTES) != 0)
        return -EBADMSG;
    secret_shorten(code, RECOVERY_KEY_BYTES);
    *key = TAKE(code);
    return 0;
}

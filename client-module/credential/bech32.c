#include "client-module/credential/bech32.h"

#include <ctype.h>
#include <string.h>

enum {
    KEY_BITS = 8 * BECH32_KEY_BYTES,
    KEY_DIGITS = 52,
    CHECKSUM_DIGITS = 6,
    DIGIT_BITS = 5,
    DIGIT_MASK = 31,
};

static const char *digits_for(const char *prefix)
{
    return isupper((unsigned char)*prefix) ? "QPZRY9X8GF2TVDW0S3JN54KHCE6MUA7L"
                                           : "qpzry9x8gf2tvdw0s3jn54khce6mua7l";
}

static uint32_t checksum_add(uint32_t checksum, unsigned digit)
{
    static const uint32_t generator[] = {0x3b6a57b2, 0x26508e6d, 0x1ea119fa, 0x3d4233dd,
                                         0x2a1462b3};
    uint32_t next = ((checksum & 0x1ffffff) << DIGIT_BITS) ^ digit;

    for (unsigned i = 0; i < COUNT_OF(generator); i++)
        next ^= generator[i] * ((checksum >> (25 + i)) & 1);
    return next;
}

static uint32_t checksum_start(const char *prefix)
{
    uint32_t checksum = 1;

    for (const char *c = prefix; *c; c++)
        checksum = checksum_add(checksum, (unsigned)tolower((unsigned char)*c) >> DIGIT_BITS);
    checksum = checksum_add(checksum, 0);
    for (const char *c = prefix; *c; c++)
        checksum = checksum_add(checksum, (unsigned)tolower((unsigned char)*c) & DIGIT_MASK);
    return checksum;
}

void bech32_encode(const char *prefix, const uint8_t key[BECH32_KEY_BYTES], struct writer *out)
{
    const char *digits = digits_for(prefix);
    uint32_t checksum = checksum_start(prefix);

    writer_copy(out, prefix, strlen(prefix));
    writer_u8(out, '1');
    for (unsigned i = 0; i < KEY_DIGITS; i++) {
        unsigned digit = 0;

        for (unsigned bit = i * DIGIT_BITS; bit < (i + 1) * DIGIT_BITS; bit++)
            digit = digit << 1 | (bit < KEY_BITS ? (key[bit / 8] >> (7 - bit % 8)) & 1 : 0);
        checksum = checksum_add(checksum, digit);
        writer_u8(out, digits[digit]);
    }
    for (unsigned i = 0; i < CHECKSUM_DIGITS; i++)
        checksum = checksum_add(checksum, 0);
    checksum ^= 1;
    for (unsigned i = CHECKSUM_DIGITS; i > 0; i--)
        writer_u8(out, digits[(checksum >> ((i - 1) * DIGIT_BITS)) & DIGIT_MASK]);
}

int bech32_decode(const char *prefix, struct span text, uint8_t key[BECH32_KEY_BYTES])
{
    const char *digits = digits_for(prefix);
    uint32_t checksum = checksum_start(prefix);
    size_t start = strlen(prefix);

    if (text.size != start + BECH32_TAIL_BYTES || memcmp(text.data, prefix, start) != 0 ||
        text.data[start] != '1')
        return -EBADMSG;
    memset(key, 0, BECH32_KEY_BYTES);
    for (unsigned i = 0; i < KEY_DIGITS + CHECKSUM_DIGITS; i++) {
        const char *found = memchr(digits, text.data[start + 1 + i], DIGIT_MASK + 1);

        if (!found)
            return -EBADMSG;

        unsigned digit = found - digits;
        checksum = checksum_add(checksum, digit);
        for (unsigned at = 0; i < KEY_DIGITS && at < DIGIT_BITS; at++) {
            unsigned value = (digit >> (DIGIT_BITS - 1 - at)) & 1;
            unsigned bit = (i * DIGIT_BITS) + at;

            if (bit < KEY_BITS)
                key[bit / 8] |= value << (7 - bit % 8);
            else if (value)
                return -EBADMSG;
        }
    }
    return checksum == 1 ? 0 : -EBADMSG;
}

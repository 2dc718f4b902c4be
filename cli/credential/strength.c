#include "cli/credential/strength.h"

#include <string.h>
#include <unictype.h>
#include <uninorm.h>
#include <unistr.h>
#include <zxcvbn.h>

enum {
    LETTERS = 26,
    GROUPS = 5,
    GROUP_CHARACTERS = 4,
};

static ucs4_t without_accents(ucs4_t character)
{
    ucs4_t parts[UC_DECOMPOSITION_MAX_LENGTH];

    while (uc_canonical_decomposition(character, parts) == 1 ||
           (uc_canonical_decomposition(character, parts) == 2 &&
            uc_is_general_category(parts[1], UC_CATEGORY_Mn)))
        character = parts[0];
    return character;
}

/*
 * libzxcvbn takes each byte outside ASCII for a random symbol, so any six Cyrillic letters would
 * score 80 bits. This writes one Latin letter for each such character, and two for one that stands
 * for a word. The result is never longer.
 */
static void write_as_ascii(struct span text, uint8_t *out)
{
    for (size_t at = 0; at < text.size;) {
        ucs4_t character;

        at += u8_mbtouc(&character, text.data + at, text.size - at);
        if (uc_is_general_category(character, UC_CATEGORY_Mn))
            continue;
        character = without_accents(character);
        if (uc_is_property_ideographic(character))
            *out++ = 'a' + (character / LETTERS) % LETTERS;
        *out++ = character < 0x80 ? character : 'a' + character % LETTERS;
    }
}

int strength_estimate(const struct secret *passphrase, const char *const known[STRENGTH_KNOWN_MAX])
{
    SCRUB_DEEP_STACK;
    AUTO_SECRET struct secret *ascii = secret_new(secret_span(passphrase).size + 1);
    uint8_t words[STRENGTH_KNOWN_MAX][256] = {0};
    const char *dictionary[STRENGTH_KNOWN_MAX + 2] = {"rtnfs"};
    size_t count = 1;

    if (!ascii)
        return -ENOMEM;
    for (size_t i = 0; i < STRENGTH_KNOWN_MAX; i++) {
        size_t size = known[i] ? strcspn(known[i], "@") : 0;

        if (size == 0 || size >= sizeof words[i])
            continue;
        write_as_ascii(span_of(known[i], size), words[i]);
        dictionary[count++] = (const char *)words[i];
    }
    write_as_ascii(secret_span(passphrase), secret_bytes(ascii));
    return (int)ZxcvbnMatch((const char *)secret_bytes(ascii), dictionary, NULL);
}

int strength_generate(struct secret **out)
{
    /* 32 characters, so that a random byte picks each as often. None is easily misread. */
    static const char alphabet[] = "23456789abcdefghijkmnpqrstuvwxyz";
    const size_t size = (GROUPS * (GROUP_CHARACTERS + 1)) - 1;
    struct secret *text = secret_random(size);
    uint8_t *bytes;

    if (!text)
        return -ENOMEM;
    bytes = secret_bytes(text);
    for (size_t i = 0; i < size; i++)
        bytes[i] =
            (i + 1) % (GROUP_CHARACTERS + 1) ? alphabet[bytes[i] % (sizeof alphabet - 1)] : '-';
    *out = text;
    return 0;
}

#include "client-module/credential/identity.h"

#include "client-module/credential/bech32.h"
#include "common/text.h"
#include "keymgmt/curve.h"

#include <ctype.h>
#include <string.h>
#include <time.h>

#define IDENTITY_PREFIX "AGE-SECRET-KEY-"
#define RECIPIENT_PREFIX "age"
#define NO_BREAK_SPACE "\xc2\xa0"
#define POST_QUANTUM "a post-quantum age key"
#define PLUGIN "the key of an age plugin"

static bool starts_with(struct span text, const char *start)
{
    return text.size >= strlen(start) &&
           strncasecmp((const char *)text.data, start, strlen(start)) == 0;
}

static struct span trimmed(struct span text)
{
    text = text_without_bom(text);
    for (;;) {
        if (text.size && isspace(text.data[0]))
            text = span_of(text.data + 1, text.size - 1);
        else if (starts_with(text, NO_BREAK_SPACE))
            text = span_of(text.data + 2, text.size - 2);
        else if (text.size && isspace(text.data[text.size - 1]))
            text.size--;
        else if (text.size >= 2 && memcmp(text.data + text.size - 2, NO_BREAK_SPACE, 2) == 0)
            text.size -= 2;
        else
            return text;
    }
}

/* A line ends with LF, CRLF or CR. */
static struct span next_line(struct span *rest)
{
    struct span line = span_of(rest->data, 0);
    size_t taken;

    while (line.size < rest->size && line.data[line.size] != '\n' && line.data[line.size] != '\r')
        line.size++;
    taken = line.size + (line.size < rest->size);
    if (taken < rest->size && line.data[line.size] == '\r' && line.data[taken] == '\n')
        taken++;
    *rest = span_of(rest->data + taken, rest->size - taken);
    return trimmed(line);
}

bool identity_resembles(struct span text)
{
    while (text.size)
        if (starts_with(next_line(&text), IDENTITY_PREFIX "1"))
            return true;
    return false;
}

static const char *unsupported_kind(struct span line)
{
    if (starts_with(line, IDENTITY_PREFIX "PQ-1"))
        return POST_QUANTUM;
    return starts_with(line, "AGE-PLUGIN-") && !memchr(line.data, ' ', line.size) ? PLUGIN : NULL;
}

const char *identity_unsupported(struct span text)
{
    const char *kind = NULL;

    while (text.size && !kind)
        kind = unsupported_kind(next_line(&text));
    return kind;
}

static int refuse_unsupported(const char *kind, const char *origin, struct fault *fault)
{
    return FAIL(
        fault, FAULT_USAGE,
        "%s holds %s, which is unsupported; make a classic X25519 key with 'rtnfs identity "
        "new', which you can encrypt to that one and give as --extpass 'age -d -i KEY FILE'",
        origin, kind);
}

static const char *what_is_wrong(struct span line)
{
    if (starts_with(line, IDENTITY_PREFIX))
        return "is a damaged private key; restore the file from a copy";
    if (starts_with(line, "age-encryption.org/") || starts_with(line, "-----BEGIN AGE"))
        return "starts an encrypted file; give it as --extpass 'age -d FILE'";
    if (starts_with(line, RECIPIENT_PREFIX "1"))
        return "is a public key; give the file that 'rtnfs identity new' or age-keygen wrote";
    return "is not an age private key; give the file that 'rtnfs identity new' or age-keygen wrote";
}

int identity_parse(struct span text, const char *origin, struct secret **keys, struct fault *fault)
{
    SCRUB_STACK;
    /* A key is shorter than its line. */
    AUTO_SECRET struct secret *found = secret_new(text.size + BECH32_KEY_BYTES);
    const char *unsupported = identity_unsupported(text);
    size_t size = 0;

    if (!found)
        return FAIL(fault, FAULT_OTHER, "no locked memory is left for %s; try again", origin);
    for (unsigned number = 1; text.size; number++) {
        struct span line = next_line(&text);

        if (line.size == 0 || line.data[0] == '#' || unsupported_kind(line))
            continue;
        if (bech32_decode(IDENTITY_PREFIX, line, secret_bytes(found) + size) < 0)
            return FAIL(fault, FAULT_USAGE, "line %u of %s %s", number, origin,
                        what_is_wrong(line));
        size += BECH32_KEY_BYTES;
    }
    if (size == 0 && unsupported)
        return refuse_unsupported(unsupported, origin, fault);
    if (size == 0)
        return FAIL(fault, FAULT_USAGE,
                    "%s holds no private key; make one with 'rtnfs identity new'", origin);
    secret_shorten(found, size);
    *keys = TAKE(found);
    return 0;
}

int identity_recipient(struct span private_key, char out[RECIPIENT_TEXT_BYTES])
{
    SCRUB_DEEP_STACK;
    AUTO_SECRET struct secret *key = secret_copy(private_key);
    uint8_t public_key[PUBLIC_KEY_BYTES];

    TRY(key ? x25519_public(key, public_key) : -ENOMEM);
    recipient_format(public_key, out);
    return 0;
}

int identity_generate(struct secret **text, char recipient[RECIPIENT_TEXT_BYTES])
{
    AUTO_SECRET struct secret *key = secret_random(BECH32_KEY_BYTES);
    AUTO_SECRET struct secret *file = secret_new(256);
    time_t now = time(NULL);
    char comments[160];
    char date[32];
    struct writer out;
    struct tm parts;

    if (!key || !file)
        return -ENOMEM;
    TRY(identity_recipient(secret_span(key), recipient));
    if (!gmtime_r(&now, &parts) || !strftime(date, sizeof date, "%FT%TZ", &parts))
        return -EOVERFLOW;
    TRY(text_format(comments, sizeof comments, "# created: %s\n# public key: %s\n", date,
                    recipient));
    out = writer_of(secret_bytes(file), secret_span(file).size);
    writer_copy(&out, comments, strlen(comments));
    bech32_encode(IDENTITY_PREFIX, secret_bytes(key), &out);
    writer_u8(&out, '\n');
    TRY(writer_end(&out));
    secret_shorten(file, out.size);
    *text = TAKE(file);
    return 0;
}

void recipient_format(const uint8_t public_key[PUBLIC_KEY_BYTES], char out[RECIPIENT_TEXT_BYTES])
{
    struct writer text = writer_of(out, RECIPIENT_TEXT_BYTES);

    bech32_encode(RECIPIENT_PREFIX, public_key, &text);
    writer_u8(&text, '\0');
}

/* Bech32's data has no 1, so a second one ends a longer prefix, such as age1pq or age1yubikey. */
static const char *unsupported_recipient(struct span key)
{
    const size_t start = strlen(RECIPIENT_PREFIX "1");

    if (starts_with(key, RECIPIENT_PREFIX "1pq1") || starts_with(key, RECIPIENT_PREFIX "1tagpq1"))
        return POST_QUANTUM;
    if (key.size >= RECIPIENT_TEXT_BYTES && starts_with(key, RECIPIENT_PREFIX "1") &&
        memchr(key.data + start, '1', key.size - start) && !memchr(key.data, ' ', key.size))
        return PLUGIN;
    return NULL;
}

bool recipient_resembles(struct span text)
{
    struct span key = trimmed(text);
    uint8_t public_key[PUBLIC_KEY_BYTES];

    return unsupported_recipient(key) || bech32_decode(RECIPIENT_PREFIX, key, public_key) == 0;
}

int recipient_parse(const char *text, uint8_t public_key[PUBLIC_KEY_BYTES], struct fault *fault)
{
    struct span key = trimmed(span_of_text(text));

    if (strcasestr(text, IDENTITY_PREFIX) || strstr(text, "PRIVATE KEY"))
        return FAIL(fault, FAULT_USAGE,
                    "--recipient is a private key, which nobody else should see; have its owner "
                    "make a new identity and send the public key, which starts with age1");
    if (!starts_with(key, RECIPIENT_PREFIX "1"))
        return FAIL(fault, FAULT_USAGE,
                    "--recipient is not an age public key; give the one that starts with age1, as "
                    "'rtnfs identity new' or 'age-keygen -y FILE' prints it");
    if (unsupported_recipient(key))
        return FAIL(fault, FAULT_USAGE,
                    "--recipient is %s, which is unsupported; ask its owner for a classic X25519 "
                    "key, as 'rtnfs identity new' makes",
                    unsupported_recipient(key));
    if (bech32_decode(RECIPIENT_PREFIX, key, public_key) < 0)
        return FAIL(fault, FAULT_USAGE,
                    "the public key '%.100s' is malformed; copy it again: an X25519 key has %d "
                    "lower-case characters and ends in a checksum",
                    text, RECIPIENT_TEXT_BYTES - 1);
    return 0;
}

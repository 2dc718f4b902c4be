#include "client-module/credential/parse.h"

#include "client-module/credential/identity.h"
#include "client-module/credential/recovery.h"
#include "common/log.h"
#include "common/text.h"
#include "keymgmt/primitive.h"

#include <string.h>
#include <unistr.h>

enum {
    PASSPHRASE_BYTES_MAX = 2048 /* in UTF-8; a terminal cuts a line off at 4,095 */
};

int credential_refuse_length(const char *origin, struct fault *fault)
{
    return FAIL(fault, FAULT_USAGE,
                "%s is too long; a passphrase has at most %d bytes, and an identity file %d",
                origin, PASSPHRASE_BYTES_MAX, CREDENTIAL_BYTES_MAX);
}

static int out_of_memory(struct fault *fault)
{
    return FAIL(fault, FAULT_OTHER, "no locked memory is left for the passphrase; try again");
}

static bool is_utf16(struct span text)
{
    return text.size >= 2 && text.size % 2 == 0 &&
           (memcmp(text.data, "\xff\xfe", 2) == 0 || memcmp(text.data, "\xfe\xff", 2) == 0);
}

/* Windows PowerShell writes UTF-16 unasked. NULL if it is malformed. */
static struct secret *utf8_of_utf16(struct secret *input)
{
    uint16_t *units = (void *)secret_bytes(input);
    size_t count = secret_span(input).size / 2;
    size_t size = 3 * count + 6; /* libunistring wants room for one more character */
    bool swapped = units[0] != 0xfeff;
    AUTO_SECRET struct secret *text = secret_new(size);

    for (size_t i = 0; swapped && i < count; i++)
        units[i] = __builtin_bswap16(units[i]);
    if (!text || !u16_to_u8(units, count, secret_bytes(text), &size))
        return NULL;
    secret_shorten(text, size);
    return TAKE(text);
}

static bool is_line_end(uint8_t byte)
{
    return byte == '\n' || byte == '\r';
}

static bool is_blank(uint8_t byte)
{
    return byte == ' ' || byte == '\t' || is_line_end(byte);
}

/* From the start of the first line that is not blank to the end of the last, spaces and all. */
static struct span without_blank_lines(struct span text)
{
    size_t start = 0;
    size_t end = text.size;

    while (start < end && is_blank(text.data[start]))
        start++;
    if (start == end)
        return span_of(text.data, 0);
    while (is_blank(text.data[end - 1]))
        end--;
    while (start > 0 && !is_line_end(text.data[start - 1]))
        start--;
    while (end < text.size && !is_line_end(text.data[end]))
        end++;
    return span_of(text.data + start, end - start);
}

static int parse_identities(struct span text, const char *origin, struct credential *out,
                            struct fault *fault)
{
    if (text.size > CREDENTIAL_BYTES_MAX)
        return credential_refuse_length(origin, fault);
    out->kind = CREDENTIAL_IDENTITIES;
    TRY(identity_parse(text, origin, &out->keys, fault));
    out->text = secret_copy(text);
    if (!out->text ||
        identity_recipient(span_of(secret_bytes(out->keys), KEY_BYTES), out->recipient) < 0)
        return out_of_memory(fault);
    return 0;
}

/* These are no reason to refuse it yet, since a slot may have any such line as its passphrase. */
static void note_mistake(struct span text, struct fault *mistake)
{
    AUTO_SECRET struct secret *keys = NULL;

    if (identity_unsupported(text))
        (void)!identity_parse(text, "what was given as the passphrase", &keys, mistake);
    else if (recovery_resembles(text))
        fault_set(mistake, FAULT_WRONG_KEY,
                  "the recovery key has a typing mistake: its checksum does not match; compare "
                  "its 8 groups of 6 characters with your copy");
}

static int parse_typed(struct span text, struct credential *out, struct fault *fault)
{
    const int result = recovery_parse(text, &out->keys);

    out->kind = result == 0 ? CREDENTIAL_RECOVERY_KEY : CREDENTIAL_PASSPHRASE;
    out->text = secret_copy(text);
    if (!out->text || (result < 0 && result != -EBADMSG))
        return out_of_memory(fault);
    if (out->kind == CREDENTIAL_PASSPHRASE)
        note_mistake(text, &out->mistake);
    return 0;
}

int credential_parse(struct span text, struct credential *out, struct fault *fault)
{
    SCRUB_DEEP_STACK;

    return identity_resembles(text) ? parse_identities(text, "the identity", out, fault)
                                    : parse_typed(text, out, fault);
}

static bool has_several_lines(struct span text)
{
    return memchr(text.data, '\n', text.size) || memchr(text.data, '\r', text.size);
}

/* Guesses at nothing: a passphrase that was misread when it was set locks its owner out. */
int credential_decode(struct secret *input, const char *origin, bool is_identity,
                      struct credential *out, struct fault *fault)
{
    SCRUB_DEEP_STACK;
    AUTO_SECRET struct secret *converted = NULL;
    struct span text;

    if (is_utf16(secret_span(input)))
        converted = utf8_of_utf16(input);
    text = text_without_bom(secret_span(converted ? converted : input));
    if (is_identity || identity_resembles(text) ||
        (identity_unsupported(text) && has_several_lines(without_blank_lines(text)))) {
        TRY(parse_identities(text, origin, out, fault));
        if (identity_unsupported(text))
            log_warning("%s holds %s, which is unsupported; using its classic key", origin,
                        identity_unsupported(text));
        return 0;
    }
    text = without_blank_lines(text);
    if (text.size == 0)
        return FAIL(fault, FAULT_USAGE, "%s is empty; give a passphrase or recovery key", origin);
    if (u8_check(text.data, text.size) || memchr(text.data, '\0', text.size))
        return FAIL(fault, FAULT_USAGE, "%s is not UTF-8 text; convert it to UTF-8", origin);
    if (text.size > PASSPHRASE_BYTES_MAX)
        return credential_refuse_length(origin, fault);
    if (has_several_lines(text) && !recovery_resembles(text))
        return FAIL(fault, FAULT_USAGE,
                    "%s has several lines; keep only the passphrase, as 'head -n 1' does", origin);
    return parse_typed(text, out, fault);
}

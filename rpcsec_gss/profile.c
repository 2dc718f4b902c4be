#include "rpcsec_gss/profile.h"

#include "common/files.h"
#include "common/setting.h"
#include "common/text.h"

#include <fcntl.h>
#include <ini.h>
#include <openssl/evp.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

enum {
    FORMAT = 1,
    FILE_MAX = 64 * 1024,
    KEYTAB_MAX = 16 * 1024,
    KEYTAB_LINE_BYTES = 48,
    /* inih cuts a line at 200 bytes, and the longest key takes some of them. */
    LINE_BYTES_MAX = 195,
    NAME_BYTES_MAX = 180,
};

#define BASE64_LETTERS "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/="
#define NEW_PROFILE "ask for a new one from 'rtnfs server add-user'"

enum field_kind {
    FIELD_NAME,
    FIELD_PORT,
};

static const struct field {
    const char *key;
    enum field_kind kind;
    size_t offset;
} fields[] = {
    {"realm", FIELD_NAME, offsetof(struct profile, realm)},
    {"principal", FIELD_NAME, offsetof(struct profile, principal)},
    {"service", FIELD_NAME, offsetof(struct profile, service)},
    {"nfs_port", FIELD_PORT, offsetof(struct profile, nfs_port)},
    {"kdc_port", FIELD_PORT, offsetof(struct profile, kdc_port)},
    {"policy_port", FIELD_PORT, offsetof(struct profile, policy_port)},
};

/* Holds the key, so it is wiped. */
struct parse {
    char text[FILE_MAX + 1];
    char value[LINE_BYTES_MAX + 1];
    char base64[FILE_MAX];
    size_t base64_size;
    char *unread;
    struct profile profile;
    uint64_t format;
    bool seen[COUNT_OF(fields)];
    bool has_section;
    int line;
    int problem_line;
    const char *problem; /* with the first bad setting; inih may have met bad syntax earlier */
};

static void parse_free(struct parse *parse)
{
    profile_clear(&parse->profile);
    explicit_bzero(parse, sizeof *parse);
    free(parse);
}
DEFINE_AUTO(struct parse, parse_free)

/* Names go into a Kerberos configuration, so they hold nothing that has a meaning there. */
static bool name_is_valid(const char *name)
{
    for (const char *at = name; *at; at++)
        if ((unsigned char)*at <= ' ' || strchr("\"#;=[]{}*\\\x7f", *at))
            return false;
    return *name && strlen(name) <= NAME_BYTES_MAX;
}

/* Gives inih trimmed lines, since it would join an indented line to the one before. */
static char *next_line(char *line, int capacity, void *context)
{
    struct parse *parse = context;

    if (!parse->unread)
        return NULL;
    const char *text = setting_trim(setting_take_line(&parse->unread));

    parse->line++;
    /* inih reports the question mark, with its line number. */
    snprintf(line, capacity, "%s", strlen(text) > LINE_BYTES_MAX ? "?" : text);
    return line;
}

static const char *set_field(struct parse *parse, size_t index, const char *value)
{
    void *place = (char *)&parse->profile + fields[index].offset;
    uint64_t port;

    if (parse->seen[index])
        return "repeats a setting";
    parse->seen[index] = true;
    if (fields[index].kind == FIELD_NAME) {
        if (!name_is_valid(value))
            return "is not a Kerberos name";
        memcpy(place, value, strlen(value) + 1);
    } else {
        if (text_number(value, 0, UINT16_MAX, &port) < 0)
            return "is not a port number";
        *(uint16_t *)place = port;
    }
    return NULL;
}

static const char *set_value(struct parse *parse, const char *key, const char *value)
{
    if (strcasecmp(key, "format") == 0)
        return text_number(value, 1, UINT32_MAX, &parse->format) < 0 ? "is not a number" : NULL;
    if (strcasecmp(key, "keytab") == 0) {
        if (value[strspn(value, BASE64_LETTERS)])
            return "is not a part of a keytab";
        /* The values are parts of the file, so together they fit. */
        memcpy(parse->base64 + parse->base64_size, value, strlen(value));
        parse->base64_size += strlen(value);
        return NULL;
    }
    for (size_t i = 0; i < COUNT_OF(fields); i++)
        if (strcasecmp(key, fields[i].key) == 0)
            return set_field(parse, i, value);
    return "has an unknown setting";
}

static int on_setting(void *context, const char *section, const char *key, const char *value)
{
    struct parse *parse = context;
    const struct span text = setting_unquote(value);

    snprintf(parse->value, sizeof parse->value, "%.*s", (int)text.size, (const char *)text.data);
    const char *problem = strcasecmp(section, "profile") ? "is outside [profile]"
                                                         : set_value(parse, key, parse->value);

    parse->has_section |= strcasecmp(section, "profile") == 0;
    if (problem && !parse->problem) {
        parse->problem = problem;
        parse->problem_line = parse->line;
    }
    return !problem;
}

/* A version, then records that each begin with a length, negative for a hole. */
static int keytab_check(struct span keytab)
{
    struct reader in = reader_of(keytab);
    struct span record;
    uint16_t version;
    uint32_t length;

    TRY(reader_u16(&in, &version));
    do {
        TRY(reader_u32(&in, &length));
        TRY(reader_span(&in, length > INT32_MAX ? -length : length, &record));
    } while (in.rest.size);
    return version == 0x0502 ? 0 : -EBADMSG;
}

static int decode_keytab(struct parse *parse)
{
    struct profile *profile = &parse->profile;
    size_t size = parse->base64_size;

    if (size == 0 || size % 4)
        return -EBADMSG;
    profile->keytab = malloc(size);
    if (!profile->keytab)
        return -ENOMEM;
    profile->keytab_size = size / 4 * 3;
    /* OpenSSL passes over some characters at either end, and then fills less than this. */
    if (EVP_DecodeBlock(profile->keytab, (const uint8_t *)parse->base64, (int)size) !=
        (int)profile->keytab_size)
        return -EBADMSG;
    profile->keytab_size -= (parse->base64[size - 1] == '=') + (parse->base64[size - 2] == '=');
    return keytab_check(span_of(profile->keytab, profile->keytab_size));
}

static int parse_text(struct parse *parse, const char *path, struct fault *fault)
{
    int line = ini_parse_stream(next_line, parse, on_setting, parse);

    if (parse->format > FORMAT)
        return FAIL(fault, FAULT_USAGE, "profile %s has format %u, which is too new; upgrade rtnfs",
                    path, (unsigned)parse->format);
    if (!parse->format && !parse->has_section)
        return FAIL(fault, FAULT_USAGE,
                    "%s is not an rtnfs profile; give the file from 'rtnfs server add-user'", path);
    if (line)
        return FAIL(fault, FAULT_USAGE, "line %d of profile %s %s; mend it, or " NEW_PROFILE, line,
                    path, line == parse->problem_line ? parse->problem : "is not 'name = value'");
    if (!parse->format)
        return FAIL(fault, FAULT_USAGE, "profile %s has no format; " NEW_PROFILE, path);
    for (size_t i = 0; i < COUNT_OF(fields); i++)
        if (!parse->seen[i])
            return FAIL(fault, FAULT_USAGE, "profile %s has no %s; " NEW_PROFILE, path,
                        fields[i].key);
    if (decode_keytab(parse) < 0)
        return FAIL(fault, FAULT_USAGE,
                    "the keytab in profile %s is missing or damaged; " NEW_PROFILE, path);
    return 0;
}

int profile_load(const char *path, struct profile *out, struct fault *fault)
{
    AUTO(parse_free) struct parse *parse = calloc(1, sizeof *parse);
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC);
    size_t size = 0;
    int result = fd < 0 ? -errno : 0;

    if (!parse)
        return FAIL(fault, FAULT_OTHER, "out of memory; free some and try again");
    if (result == 0)
        result = fd_read_all(fd, parse->text, FILE_MAX, &size);
    if (result < 0)
        return FAIL(fault, FAULT_USAGE,
                    "cannot read profile %s: %s; give the file from 'rtnfs server add-user'", path,
                    strerror(-result));
    if (strlen(parse->text) < size)
        return FAIL(fault, FAULT_USAGE,
                    "%s is not an rtnfs profile, or not UTF-8 text; give the file from 'rtnfs "
                    "server add-user'",
                    path);
    parse->unread = parse->text + size - text_without_bom(span_of(parse->text, size)).size;
    TRY(parse_text(parse, path, fault));
    *out = parse->profile;
    parse->profile.keytab = NULL;
    return 0;
}

static void put_setting(struct writer *out, const char *key, const char *value)
{
    writer_copy(out, key, strlen(key));
    writer_copy(out, " = ", 3);
    writer_copy(out, value, strlen(value));
    writer_u8(out, '\n');
}

int profile_encode(const struct profile *profile, struct writer *out)
{
    static const char heading[] = "# An rtnfs profile. It holds a secret key: keep it private.\n"
                                  "[profile]\n";
    char value[KEYTAB_LINE_BYTES / 3 * 4 + 1];

    writer_copy(out, heading, strlen(heading));
    snprintf(value, sizeof value, "%d", FORMAT);
    put_setting(out, "format", value);
    for (size_t i = 0; i < COUNT_OF(fields); i++) {
        const void *place = (const char *)profile + fields[i].offset;

        if (fields[i].kind == FIELD_PORT)
            snprintf(value, sizeof value, "%u", *(const uint16_t *)place);
        else if (!name_is_valid(place))
            return -EINVAL;
        put_setting(out, fields[i].key, fields[i].kind == FIELD_PORT ? value : place);
    }
    for (size_t done = 0; done < profile->keytab_size; done += KEYTAB_LINE_BYTES) {
        size_t left = profile->keytab_size - done;

        EVP_EncodeBlock((uint8_t *)value, profile->keytab + done,
                        left < KEYTAB_LINE_BYTES ? (int)left : KEYTAB_LINE_BYTES);
        put_setting(out, "keytab", value);
    }
    explicit_bzero(value, sizeof value);
    return profile->keytab_size > KEYTAB_MAX ? -EFBIG : writer_end(out);
}

int profile_save(const char *path, const struct profile *profile, struct fault *fault)
{
    char text[FILE_MAX];
    struct writer out = writer_of(text, sizeof text);
    int encoded = profile_encode(profile, &out);
    int written = encoded < 0 ? 0 : file_replace(path, writer_span(&out), 0600);

    explicit_bzero(text, sizeof text);
    if (encoded < 0)
        return FAIL(fault, FAULT_USAGE,
                    "a profile cannot hold %s; use names of up to %d letters, digits and dots, "
                    "and a keytab of up to %d bytes",
                    profile->principal, NAME_BYTES_MAX, KEYTAB_MAX);
    if (written < 0)
        return FAIL(fault, FAULT_OTHER, "cannot write profile %s: %s; choose another path", path,
                    strerror(-written));
    return 0;
}

void profile_clear(struct profile *profile)
{
    if (profile->keytab)
        explicit_bzero(profile->keytab, profile->keytab_size);
    free(profile->keytab);
    profile->keytab = NULL;
    profile->keytab_size = 0;
}

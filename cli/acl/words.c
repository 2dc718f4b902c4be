#include "cli/acl/words.h"

#include "common/text.h"
#include "policy/protocol.h"

#include <inttypes.h>
#include <string.h>
#include <sys/param.h>
#include <time.h>

#define DIGITS "0123456789"
#define TIME_FORMS                                                                                 \
    "write it as 2031-05-30T17:00Z, 2031-05-30T17:00+02:00, or a span such as 90m or 3d"

/* The digits at the start of *text, which moves past them. */
static int take_number(const char **text, uint64_t max, uint64_t *out)
{
    const size_t size = strspn(*text, DIGITS);
    char digits[32];

    if (text_format(digits, sizeof digits, "%.*s", (int)size, *text) < 0)
        return -ERANGE;
    *text += size;
    return text_number(digits, 0, max, out);
}

static int parse_range(const char *text, const char *unit, uint64_t max, struct block_range *out,
                       struct fault *fault)
{
    const char *rest = text;
    int result = take_number(&rest, max, &out->first);

    out->last = out->first;
    if (result == 0 && *rest == '-') {
        rest++;
        result = take_number(&rest, max, &out->last);
    }
    if (result == -ERANGE)
        return FAIL(fault, FAULT_USAGE, "range '%.100s' is beyond any file; %s end at %" PRIu64,
                    text, unit, max);
    if (result < 0 || *rest)
        return FAIL(fault, FAULT_USAGE, "'%.100s' is not a range; write --%s FIRST-LAST in decimal",
                    text, unit);
    if (out->first > out->last)
        return FAIL(fault, FAULT_USAGE, "range '%s' is reversed; write --%s %" PRIu64 "-%" PRIu64,
                    text, unit, out->last, out->first);
    return 0;
}

int words_blocks(const char *text, struct block_range *out, struct fault *fault)
{
    return parse_range(text, "blocks", BLOCKS_MAX - 1, out, fault);
}

int words_bytes(const char *text, struct block_range *out, struct fault *fault)
{
    struct block_range bytes = {0};

    TRY(parse_range(text, "bytes", BLOCKS_MAX * BLOCK_BYTES - 1, &bytes, fault));
    const uint64_t first = MIN((bytes.first + BLOCK_BYTES / 2) / BLOCK_BYTES, BLOCKS_MAX - 1);
    const uint64_t end = MAX((bytes.last + 1 + BLOCK_BYTES / 2) / BLOCK_BYTES, first + 1);
    if (bytes.first != first * BLOCK_BYTES || bytes.last + 1 != end * BLOCK_BYTES)
        return FAIL(fault, FAULT_USAGE,
                    "range '%s' is off the boundaries of %d-byte blocks; the nearest is --bytes "
                    "%" PRIu64 "-%" PRIu64,
                    text, BLOCK_BYTES, first * BLOCK_BYTES, end * BLOCK_BYTES - 1);
    *out = (struct block_range){first, end - 1};
    return 0;
}

/* "90m", "+3d", or "@" and seconds since 1970. */
static int parse_count(const char *text, int64_t now, int64_t *out)
{
    static const char units[] = "smhdw";
    static const int64_t seconds[] = {1, 60, 3600, 86400, 604800};
    const char *rest = text + (*text == '+' || *text == '@');
    uint64_t count;

    TRY(take_number(&rest, POLICY_TIME_MAX, &count));
    const char *unit = *rest && !rest[1] ? strchr(units, *rest) : NULL;
    if (*text == '@' ? *rest != '\0' : !unit)
        return -EINVAL;
    *out = unit ? now + (int64_t)count * seconds[unit - units] : (int64_t)count;
    return 0;
}

/* Whether the text starts with the shape, in which 9 stands for any digit. */
static bool has_shape(const char *text, const char *shape)
{
    for (; *shape; text++, shape++)
        if (*shape == '9' ? !*text || !strchr(DIGITS, *text) : *text != *shape)
            return false;
    return true;
}

static int two_digits(const char *text)
{
    return 10 * (text[0] - '0') + text[1] - '0';
}

static int parse_zone(const char *text, int64_t *offset_s)
{
    const size_t size = strlen(text);

    *offset_s = 0;
    if (strcasecmp(text, "Z") == 0 || strcasecmp(text, " UTC") == 0)
        return 0;
    if ((*text != '+' && *text != '-') ||
        !(size == 6 ? has_shape(text + 1, "99:99") : size == 5 && has_shape(text + 1, "9999")) ||
        two_digits(text + 1) > 23 || two_digits(text + size - 2) > 59)
        return -EINVAL;
    *offset_s =
        (*text == '-' ? -60 : 60) * (60 * two_digits(text + 1) + two_digits(text + size - 2));
    return 0;
}

/* RFC 3339, whose seconds may be left out. -EDOM for a date that lacks its time or its zone. */
static int parse_date(const char *text, int64_t *out)
{
    if (!has_shape(text, "9999-99-99"))
        return -EINVAL;
    const char *clock = text + strlen("9999-99-99");
    if (!*clock)
        return -EDOM;
    if (!strchr("Tt ", *clock++) || !has_shape(clock, "99:99"))
        return -EINVAL;
    const bool has_seconds = has_shape(clock, "99:99:99");
    const char *zone = clock + strlen(has_seconds ? "99:99:99" : "99:99");
    if (has_seconds && has_shape(zone, ".9"))
        zone += 1 + strspn(zone + 1, DIGITS);

    const struct tm written = {
        .tm_year = 100 * two_digits(text) + two_digits(text + 2) - 1900,
        .tm_mon = two_digits(text + 5) - 1,
        .tm_mday = two_digits(text + 8),
        .tm_hour = two_digits(clock),
        .tm_min = two_digits(clock + 3),
        .tm_sec = has_seconds ? two_digits(clock + 6) : 0,
    };
    struct tm normal = written;
    const time_t moment = timegm(&normal);
    int64_t offset_s;

    /* timegm would take 30 February for a day in March. */
    if (normal.tm_mon != written.tm_mon || normal.tm_hour != written.tm_hour ||
        normal.tm_min != written.tm_min || normal.tm_mday != written.tm_mday)
        return -EINVAL;
    TRY(*zone ? parse_zone(zone, &offset_s) : -EDOM);
    *out = moment - offset_s;
    return 0;
}

int words_time(const char *text, int64_t now, int64_t *out, struct fault *fault)
{
    int result = parse_count(text, now, out) == 0 ? 0 : parse_date(text, out);

    if (result == -EDOM)
        return FAIL(fault, FAULT_USAGE,
                    "time '%.100s' is ambiguous without a time of day and a zone; " TIME_FORMS,
                    text);
    if (result < 0 || *out > POLICY_TIME_MAX)
        return FAIL(fault, FAULT_USAGE, "time '%.100s' is ambiguous or does not exist; " TIME_FORMS,
                    text);
    if (*out <= now)
        return FAIL(fault, FAULT_USAGE, "time '%.100s' is in the past; give a later one", text);
    return 0;
}

int words_entry(const char *text, const char *default_right, json_t *list, struct fault *fault)
{
    const char *colon = strrchr(text, ':');
    const char *right = colon ? colon + 1 : default_right;
    const size_t size = colon ? (size_t)(colon - text) : strlen(text);

    if (!size || !right || (strcmp(right, "read") != 0 && strcmp(right, "write") != 0) ||
        json_array_append_new(list, json_pack("[s%s]", text, size, right)))
        return FAIL(fault, FAULT_USAGE,
                    "'%.100s' is not an entry; write USER:read, USER:write, @GROUP:read or "
                    "@GROUP:write",
                    text);
    return 0;
}

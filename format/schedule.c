#include "format/schedule.h"

#include "common/text.h"

#include <stdio.h>
#include <string.h>
#include <sys/param.h>

#define UNITS "SMHDW"

static const uint64_t unit_seconds[] = {1, 60, 3600, 86400, 604800};

static bool is_allowed(const struct rule *rule)
{
    return rule->every && rule->every <= rule->keep && rule->keep <= HOLD_SECONDS_MAX &&
           rule->keep / rule->every <= SCHEDULE_KEPT_MAX;
}

void schedule_encode(struct writer *out, const struct schedule *schedule)
{
    writer_u64(out, schedule->start);
    writer_u8(out, schedule->count);
    for (const struct rule *rule = schedule->rules; rule < schedule->rules + schedule->count;
         rule++) {
        writer_u32(out, rule->every);
        writer_u32(out, rule->keep);
        writer_u64(out, rule->ends);
    }
}

int schedule_decode(struct span value, struct schedule *out)
{
    struct reader in = reader_of(value);
    uint8_t count;

    TRY(reader_u64(&in, (uint64_t *)&out->start));
    TRY(reader_u8(&in, &count));
    if (count > SCHEDULE_RULES_MAX || out->start < 0)
        return -EBADMSG;
    out->count = count;
    for (struct rule *rule = out->rules; rule < out->rules + count; rule++) {
        TRY(reader_u32(&in, &rule->every));
        TRY(reader_u32(&in, &rule->keep));
        TRY(reader_u64(&in, (uint64_t *)&rule->ends));
        if (!is_allowed(rule) || rule->ends < 0)
            return -EBADMSG;
    }
    return reader_end(&in);
}

/* A bare number could be meant as minutes or as days. */
static int parse_time(const char *text, uint32_t *out)
{
    uint64_t seconds;

    if (!text || !text[strspn(text, "0123456789")])
        return -EINVAL;
    TRY(text_scaled(text, UNITS, unit_seconds, UINT32_MAX, &seconds));
    *out = seconds;
    return 0;
}

static int parse_rule(const char *word, struct rule *out, struct fault *fault)
{
    char copy[32] = "";
    char *keep = copy;

    if (text_format(copy, sizeof copy, "%s", word) < 0 ||
        parse_time(strsep(&keep, ":"), &out->every) < 0 || parse_time(keep, &out->keep) < 0)
        return FAIL(fault, FAULT_USAGE,
                    "'%.100s' is no rule of a schedule; write EVERY:KEEP as in " SCHEDULE_DEFAULT
                    ", or off or default",
                    word);
    if (!is_allowed(out))
        return FAIL(fault, FAULT_USAGE,
                    "rule '%s' is past the limits; keep each snapshot until the next is taken, "
                    "for 366 days at most, and no more than %d at a time",
                    word, SCHEDULE_KEPT_MAX);
    return 0;
}

int schedule_parse(const char *text, struct schedule *out, struct fault *fault)
{
    char copy[SCHEDULE_TEXT_BYTES];
    char *rest = copy;

    *out = (struct schedule){0};
    if (strcmp(text, "off") == 0)
        return 0;
    if (text_format(copy, sizeof copy, "%s", strcmp(text, "default") ? text : SCHEDULE_DEFAULT) < 0)
        *copy = '\0';
    for (char *word; out->count <= SCHEDULE_GIVEN_MAX && (word = strsep(&rest, ", "));)
        if (*word)
            TRY(parse_rule(word, &out->rules[out->count++], fault));
    if (!out->count || out->count > SCHEDULE_GIVEN_MAX)
        return FAIL(fault, FAULT_USAGE,
                    "a schedule has 1 to %d rules; write them as in " SCHEDULE_DEFAULT
                    ", or give off or default",
                    SCHEDULE_GIVEN_MAX);
    return 0;
}

static void spell_time(struct writer *out, const char *before, uint32_t seconds)
{
    size_t unit = COUNT_OF(unit_seconds) - 1;
    char text[16];

    while (seconds % unit_seconds[unit])
        unit--;
    (void)snprintf(text, sizeof text, "%s%u%c", before, (unsigned)(seconds / unit_seconds[unit]),
                   UNITS[unit] - 'A' + 'a');
    writer_copy(out, text, strlen(text));
}

void schedule_spell(const struct schedule *schedule, int64_t ends, char out[SCHEDULE_TEXT_BYTES])
{
    struct writer text = writer_of(out, SCHEDULE_TEXT_BYTES);

    for (unsigned i = 0; i < schedule->count; i++) {
        if (schedule->rules[i].ends != ends)
            continue;
        spell_time(&text, text.size ? "," : "", schedule->rules[i].every);
        spell_time(&text, ":", schedule->rules[i].keep);
    }
    if (!text.size)
        writer_copy(&text, "off", strlen("off"));
    writer_u8(&text, 0);
}

void schedule_tidy(struct schedule *schedule, int64_t now)
{
    const unsigned count = schedule->count;

    schedule->count = 0;
    for (unsigned i = 0; i < count; i++)
        if (!schedule->rules[i].ends || schedule->rules[i].ends > now)
            schedule->rules[schedule->count++] = schedule->rules[i];
}

/* A rule that is merely more frequent is due at other times, and so could be put off for ever. */
static bool makes_up_for(const struct schedule *schedule, const struct rule *rule)
{
    for (unsigned i = 0; i < schedule->count; i++)
        if (rule->every % schedule->rules[i].every == 0 && schedule->rules[i].keep >= rule->keep)
            return true;
    return false;
}

int schedule_change(struct schedule *schedule, const struct schedule *wanted, int64_t now)
{
    struct schedule next = *wanted;
    uint32_t delay = 0;

    schedule_tidy(schedule, now);
    next.start = schedule->count ? schedule->start : now;
    for (unsigned i = 0; i < schedule->count; i++)
        delay = MAX(delay, schedule->rules[i].keep);
    for (unsigned i = 0; i < schedule->count; i++) {
        struct rule rule = schedule->rules[i];

        if (makes_up_for(wanted, &rule))
            continue;
        if (next.count == SCHEDULE_RULES_MAX)
            return -E2BIG;
        rule.ends = rule.ends ?: now + delay;
        next.rules[next.count++] = rule;
    }
    *schedule = next;
    return 0;
}

/* How often the rule has been due by then, counting the start. */
static int64_t turns_by(const struct schedule *schedule, const struct rule *rule, int64_t time)
{
    return time < schedule->start ? 0 : (time - schedule->start) / rule->every + 1;
}

uint32_t schedule_keep_due(const struct schedule *schedule, int64_t after, int64_t by)
{
    uint32_t keep = 0;

    for (const struct rule *rule = schedule->rules; rule < schedule->rules + schedule->count;
         rule++)
        if (turns_by(schedule, rule, by) > turns_by(schedule, rule, after))
            keep = MAX(keep, rule->keep);
    return keep;
}

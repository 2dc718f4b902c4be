/* When the server takes a volume's snapshots, and how long it keeps them. Times are in seconds. */
#pragma once

#include "common/buffer.h"
#include "common/fault.h"

#define SCHEDULE_DEFAULT "10m:2h,1h:2d,1d:2w"

enum {
    SCHEDULE_RULES_MAX = 16, /* with those that are ending */
    SCHEDULE_GIVEN_MAX = 8,
    SCHEDULE_KEPT_MAX = 1000, /* snapshots that one rule keeps at a time */
    HOLD_SECONDS_MAX = 366 * 86400,
    SCHEDULE_BYTES_MAX = 9 + 16 * SCHEDULE_RULES_MAX,
    SCHEDULE_TEXT_BYTES = 24 * SCHEDULE_RULES_MAX,
};

struct rule {
    uint32_t every;
    uint32_t keep;
    int64_t ends; /* zero, unless a later schedule has dropped it */
};

/* With no rules, it is off. */
struct schedule {
    int64_t start; /* each rule is due at multiples of its `every` from here */
    unsigned count;
    struct rule rules[SCHEDULE_RULES_MAX];
};

void schedule_encode(struct writer *out, const struct schedule *schedule);
MUST_CHECK int schedule_decode(struct span value, struct schedule *out);

/* Takes "off", "default", or rules like those of SCHEDULE_DEFAULT. It leaves the start zero. */
MUST_CHECK int schedule_parse(const char *text, struct schedule *out, struct fault *fault);
/* The reverse, for the rules that end at this time. Zero selects the lasting ones. */
void schedule_spell(const struct schedule *schedule, int64_t ends, char out[SCHEDULE_TEXT_BYTES]);

/* Drops the rules that have ended. */
void schedule_tidy(struct schedule *schedule, int64_t now);
/*
 * Puts the wanted rules in force. Each present one that they do not make up for goes on for as long
 * as any keeps a snapshot. -E2BIG if that makes too many.
 */
MUST_CHECK int schedule_change(struct schedule *schedule, const struct schedule *wanted,
                               int64_t now);
/* The longest `keep` of the rules that have fallen due after one time and by another, or zero. */
uint32_t schedule_keep_due(const struct schedule *schedule, int64_t after, int64_t by);

/* Where an extraction is in the volume, and what it has found so far. */
#pragma once

#include "tools/decrypt/decrypt.h"
#include "tools/walker/walker.h"

struct report {
    const struct decrypt_settings *settings;
    struct decrypt_totals *totals;
    struct walker_node *node; /* held: the object in hand, or NULL before the root */
    char *path;               /* from report_path */
};

/* node may be NULL. */
void report_move_to(struct report *report, struct walker_node *node);
/* It lasts until the next move. */
const char *report_path(struct report *report);

void report_finding(struct report *report, enum decrypt_finding finding, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
void report_progress(const struct report *report);

/* For an error from the copy. Passes on only one that must end the extraction. */
MUST_CHECK int report_bad_source(struct report *report, int result, const char *part);
/* The same for an error from the destination. Does nothing for a success. */
MUST_CHECK int report_not_kept(struct report *report, int result, const char *part);

/* Joins the texts of several daemons into one, in which each family still comes only once. */
#pragma once

#include "common/metrics.h"

#include <limits.h>

enum {
    EXPOSITION_VALUE_BYTES_MAX = 8 * PATH_MAX
};

/* A label's value must be UTF-8, and a path may be any bytes. */
void exposition_quote(const char *path, char out[EXPOSITION_VALUE_BYTES_MAX]);

/* Starts zeroed. */
struct exposition {
    struct family *families;
};

void exposition_clear(struct exposition *exposition);

/* Adds a text from metrics_text. Each sample gains the label, whose value is any path. */
MUST_CHECK int exposition_add(struct exposition *exposition, const char *label, const char *path,
                              const char *text);
/* The same for what a source writes. */
MUST_CHECK int exposition_add_from(struct exposition *exposition, const char *label,
                                   const char *path, metrics_source *source, void *context);

/* For the caller to free. NULL if memory runs out. */
char *exposition_text(struct exposition *exposition);

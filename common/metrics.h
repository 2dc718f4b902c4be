/*
 * Counting, and Prometheus's text format (docs/reference/metrics.md). Counters take no lock, so a
 * reading of several is not of one moment.
 */
#pragma once

#include "common/cleanup.h"

#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>

enum {
    HISTOGRAM_BUCKETS = 14,
    METRICS_BYTES_MAX = 96 * 1024, /* of one daemon's text */
};

static inline void counter_add(_Atomic uint64_t *counter, uint64_t amount)
{
    atomic_fetch_add_explicit(counter, amount, memory_order_relaxed);
}

/* Of durations. Starts zeroed. */
struct histogram {
    _Atomic uint64_t counts[HISTOGRAM_BUCKETS];
    _Atomic uint64_t sum_ns;
};

void histogram_add(struct histogram *histogram, int64_t duration_ns);
uint64_t histogram_count(const struct histogram *histogram);

/* Text in the making. Names, help and labels are the program's own words, and are not escaped. */
struct metrics {
    FILE *out;
    const char *family;
    const char *label;
};

/* Starts a family, whose samples differ in one label. A name that ends in _total is a counter's. */
void metrics_family(struct metrics *metrics, const char *name, const char *label, const char *help);
void metrics_sample(struct metrics *metrics, const char *label_value, uint64_t value);
/* A whole family of one sample. */
void metrics_single(struct metrics *metrics, const char *name, uint64_t value, const char *help);

/* The label and its value may be NULL. */
void metrics_histogram_family(struct metrics *metrics, const char *name, const char *label,
                              const char *help);
void metrics_histogram(struct metrics *metrics, const char *label_value,
                       const struct histogram *histogram);

typedef void metrics_source(struct metrics *metrics, void *context);

/* What the source writes, for the caller to free. NULL if memory runs out. */
char *metrics_text(metrics_source *source, void *context);

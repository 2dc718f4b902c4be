#include "common/metrics.h"

#include "common/clock.h"

#include <inttypes.h>
#include <stdbool.h>
#include <string.h>
#include <sys/param.h>

/* From an answer out of a cache to a call that waits out an outage. */
static const struct {
    int64_t ns;
    const char *seconds;
} bounds[HISTOGRAM_BUCKETS] = {
    {NS_PER_MS / 10, "0.0001"},    {NS_PER_MS / 2, "0.0005"}, {NS_PER_MS, "0.001"},
    {5 * NS_PER_MS / 2, "0.0025"}, {5 * NS_PER_MS, "0.005"},  {10 * NS_PER_MS, "0.01"},
    {25 * NS_PER_MS, "0.025"},     {50 * NS_PER_MS, "0.05"},  {100 * NS_PER_MS, "0.1"},
    {250 * NS_PER_MS, "0.25"},     {NS_PER_S, "1"},           {5 * NS_PER_S, "5"},
    {30 * NS_PER_S, "30"},         {INT64_MAX, "+Inf"},
};

void histogram_add(struct histogram *histogram, int64_t duration_ns)
{
    size_t bucket = 0;

    while (bucket < HISTOGRAM_BUCKETS - 1 && duration_ns > bounds[bucket].ns)
        bucket++;
    counter_add(&histogram->counts[bucket], 1);
    counter_add(&histogram->sum_ns, MAX(duration_ns, 0));
}

uint64_t histogram_count(const struct histogram *histogram)
{
    uint64_t count = 0;

    for (size_t i = 0; i < HISTOGRAM_BUCKETS; i++)
        count += histogram->counts[i];
    return count;
}

static void begin(struct metrics *metrics, const char *type, const char *name, const char *label,
                  const char *help)
{
    metrics->family = name;
    metrics->label = label;
    (void)fprintf(metrics->out, "# HELP %s %s\n# TYPE %s %s\n", name, help, name, type);
}

void metrics_family(struct metrics *metrics, const char *name, const char *label, const char *help)
{
    const char *last_word = strrchr(name, '_');

    begin(metrics, last_word && strcmp(last_word, "_total") == 0 ? "counter" : "gauge", name, label,
          help);
}

void metrics_histogram_family(struct metrics *metrics, const char *name, const char *label,
                              const char *help)
{
    begin(metrics, "histogram", name, label, help);
}

/* All of a sample but its value. */
static void write_series(const struct metrics *metrics, const char *suffix, const char *label_value,
                         const char *bound)
{
    (void)fprintf(metrics->out, "%s%s", metrics->family, suffix);
    if (label_value)
        (void)fprintf(metrics->out, "{%s=\"%s\"", metrics->label, label_value);
    if (bound)
        (void)fprintf(metrics->out, "%cle=\"%s\"", label_value ? ',' : '{', bound);
    (void)fputs(label_value || bound ? "} " : " ", metrics->out);
}

void metrics_sample(struct metrics *metrics, const char *label_value, uint64_t value)
{
    write_series(metrics, "", label_value, NULL);
    (void)fprintf(metrics->out, "%" PRIu64 "\n", value);
}

void metrics_single(struct metrics *metrics, const char *name, uint64_t value, const char *help)
{
    metrics_family(metrics, name, NULL, help);
    metrics_sample(metrics, NULL, value);
}

void metrics_histogram(struct metrics *metrics, const char *label_value,
                       const struct histogram *histogram)
{
    const uint64_t sum_ns = histogram->sum_ns;
    uint64_t count = 0;

    for (size_t i = 0; i < HISTOGRAM_BUCKETS; i++) {
        count += histogram->counts[i];
        write_series(metrics, "_bucket", label_value, bounds[i].seconds);
        (void)fprintf(metrics->out, "%" PRIu64 "\n", count);
    }
    write_series(metrics, "_sum", label_value, NULL);
    (void)fprintf(metrics->out, "%" PRIu64 ".%09" PRIu64 "\n", sum_ns / NS_PER_S,
                  sum_ns % NS_PER_S);
    write_series(metrics, "_count", label_value, NULL);
    (void)fprintf(metrics->out, "%" PRIu64 "\n", count);
}

char *metrics_text(metrics_source *source, void *context)
{
    AUTO_FREE char *text = NULL;
    size_t size;
    struct metrics metrics = {.out = open_memstream(&text, &size)};

    if (!metrics.out)
        return NULL;
    source(&metrics, context);
    const bool failed = ferror(metrics.out);
    return fclose(metrics.out) || failed ? NULL : TAKE(text);
}

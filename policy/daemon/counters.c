#include "policy/daemon/counters.h"

static struct {
    _Atomic uint64_t errors;
    _Atomic uint64_t denials;
    _Atomic uint64_t failed_authentications;
    struct histogram durations;
} counts;

void counters_note_request(enum fault_kind outcome, int64_t duration_ns)
{
    counter_add(&counts.errors, outcome != FAULT_NONE);
    counter_add(&counts.denials, outcome == FAULT_DENIED);
    histogram_add(&counts.durations, duration_ns);
}

void counters_note_failed_authentication(void)
{
    counter_add(&counts.failed_authentications, 1);
}

void counters_write(struct metrics *metrics, void *context)
{
    (void)context;
    metrics_single(metrics, "rtnfs_policy_requests_total", histogram_count(&counts.durations),
                   "Requests of the acl and group commands.");
    metrics_single(metrics, "rtnfs_policy_request_errors_total", counts.errors,
                   "Requests that failed or were refused.");
    metrics_histogram_family(metrics, "rtnfs_policy_request_duration_seconds", NULL,
                             "Time taken to execute a request.");
    metrics_histogram(metrics, NULL, &counts.durations);
    metrics_family(metrics, "rtnfs_policy_denials_total", "reason", "Requests refused.");
    metrics_sample(metrics, "authentication", counts.failed_authentications);
    metrics_sample(metrics, "permission", counts.denials);
}

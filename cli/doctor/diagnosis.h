/* What the checks of `rtnfs doctor` share, and how one is kept from waiting for ever. */
#pragma once

#include "cli/mount_options.h"
#include "format/header.h"
#include "keymgmt/record.h"

/* It lies in shared memory, so what a check notes here outlasts its process. */
struct diagnosis {
    struct share *share;
    const struct credential_source *source;
    unsigned timeout_s;

    /* Of the check that is running. */
    int result;
    struct fault fault;
    char detail[512];     /* what it found, or why it could not look */
    struct fault overdue; /* what it means if the time runs out now */
    int progress;         /* a pipe to the process that watches the time */

    /* From earlier checks. */
    char principal[256];
    size_t root_size;
    uint8_t root[HEADER_BYTES_MAX];
    size_t record_size;
    uint8_t record[RECORD_BYTES_MAX];
};

enum {
    NOT_CHECKED = 1
};

/* Returns zero or NOT_CHECKED, with a detail; or fills the fault. */
typedef int doctor_check(struct diagnosis *diagnosis, struct fault *fault);

/* NULL if out of memory. */
struct diagnosis *diagnosis_new(const struct mount_options *options, unsigned timeout_s);
void diagnosis_free(struct diagnosis *diagnosis);
DEFINE_AUTO(struct diagnosis, diagnosis_free)

/* Runs a check in a process of its own, which is killed if a wait outlasts the time-out. */
MUST_CHECK int diagnosis_run_bounded(struct diagnosis *diagnosis, doctor_check *check,
                                     struct fault *fault);

/*
 * In a bounded check, starts the time-out afresh, and says who is being waited for. Silence is a
 * fault of that kind, or with FAULT_NONE only leaves the thing unchecked.
 */
void diagnosis_await(struct diagnosis *diagnosis, enum fault_kind kind, const char *remedy,
                     const char *who, ...) __attribute__((format(printf, 4, 5)));

/* Sets the detail, and returns the result. */
int diagnosis_conclude(struct diagnosis *diagnosis, int result, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

/* NULL for the ticket from kinit. */
const struct profile *diagnosis_profile(const struct diagnosis *diagnosis);

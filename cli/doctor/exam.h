/* What the checks of `rtnfs doctor` share, and how one is kept from waiting for ever. */
#pragma once

#include "cli/mount_options.h"
#include "format/header.h"
#include "keymgmt/record.h"

/* It lies in shared memory, so what a check notes here outlasts its process. */
struct exam {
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
    EXAM_NOT_CHECKED = 1
};

/* Returns zero or EXAM_NOT_CHECKED, with a detail; or fills the fault. */
typedef int exam_check(struct exam *exam, struct fault *fault);

/* NULL if out of memory. */
struct exam *exam_new(const struct mount_options *options, unsigned timeout_s);
void exam_free(struct exam *exam);
DEFINE_AUTO(struct exam, exam_free)

/* Runs a check in a process of its own, which is killed if a wait outlasts the time-out. */
MUST_CHECK int exam_run_bounded(struct exam *exam, exam_check *check, struct fault *fault);

/*
 * In a bounded check, starts the time-out afresh, and says who is being waited for. Silence is a
 * fault of that kind, or with FAULT_NONE only leaves the thing unchecked.
 */
void exam_await(struct exam *exam, enum fault_kind kind, const char *remedy, const char *who, ...)
    __attribute__((format(printf, 4, 5)));

/* Sets the detail, and returns the result. */
int exam_conclude(struct exam *exam, int result, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

/* NULL for the ticket from kinit. */
const struct profile *exam_profile(const struct exam *exam);

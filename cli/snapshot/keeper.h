/* Reading and showing what a server has of a volume's snapshots, through a mount or as its root. */
#pragma once

#include "common/fault.h"
#include "format/snapshot.h"

#define SCHEDULE_HELP                                                                              \
    "RULES is off, default, or a list of EVERY:KEEP such as the default, " SCHEDULE_DEFAULT ".\n"  \
    "That takes one every 10 minutes and keeps it for 2 hours, and so on."

/* The first member of the caller's own record. */
struct keeper {
    /*
     * Gives the value of KEY_HISTORY, or with a number that of KEY_SNAPSHOTS. It has room for
     * SNAPSHOT_VALUE_BYTES_MAX. -EIO for damage; any other failure fills the fault.
     */
    int (*get)(const struct keeper *keeper, const int64_t *after, struct writer *value,
               struct fault *fault);
    const char *list_command; /* for remedies */
};

MUST_CHECK int keeper_summary(const struct keeper *keeper, struct history_summary *out,
                              struct fault *fault);
MUST_CHECK int keeper_list(const struct keeper *keeper, struct snapshot_list *out,
                           struct fault *fault);
/* Fails, with a remedy, unless there is one of that name. */
MUST_CHECK int keeper_find(const struct keeper *keeper, const char *name, struct snapshot *out,
                           struct fault *fault);
MUST_CHECK int keeper_check_name(const char *name, struct fault *fault);
/* Puts damage into words, and passes any other result on. */
MUST_CHECK int keeper_explain(int result, struct fault *fault);

MUST_CHECK int keeper_print_snapshots(const struct snapshot_list *list, bool as_json);
MUST_CHECK int keeper_print_list(const struct keeper *keeper, bool as_json, struct fault *fault);
MUST_CHECK int keeper_print_schedule(const struct keeper *keeper, bool as_json,
                                     struct fault *fault);
MUST_CHECK int keeper_print_json(const struct snapshot *snapshot);

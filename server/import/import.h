/* Serving a mirror's copy of a volume (docs/reference/mirror.md). For an open server. */
#pragma once

#include "server/import/people.h"

struct import_plan {
    const char *copy; /* absolute */
    const char *name;
    const char **users, **groups; /* OLD=NEW each, up to a NULL */
    bool matches_names;
    bool is_writable;
    bool bears_gaps;
};

/* Starts zeroed. */
struct import_outcome {
    struct people people;
    int64_t time; /* that the copy is of */
    uint64_t names;
    size_t guarded; /* files */
};

/* A failure leaves the server as it was. The people need people_clear even then. */
MUST_CHECK int import_volume(const struct import_plan *plan, struct import_outcome *out,
                             struct fault *fault);
/* Returns 1 if it was read-only. */
MUST_CHECK int import_make_writable(const char *name, struct fault *fault);

/* Writing out one object that is not a directory. */
#pragma once

#include "tools/decrypt/entries.h"
#include "tools/decrypt/report.h"

struct leaf {
    struct report *report;
    /*
     * A private folder in the destination. A leaf is made there and gets its name once it is
     * whole. One with several names stays linked there, so those need no path to each other.
     */
    int staging;

    struct stored *stored;
    bool damaged; /* already known to be */
    bool partial; /* its xattrs could not be read */
    int directory;
    const char *name;
    const struct entries *siblings;
};

MUST_CHECK int leaf_extract(const struct leaf *leaf);

/* Walks the copy and the destination together, with a stack of its own, to any depth. */
#pragma once

#include "common/descent.h"
#include "tools/decrypt/attics.h"
#include "tools/decrypt/entries.h"
#include "tools/decrypt/report.h"

#define STAGING_PREFIX "rtnfs-unfinished-"

struct level {
    struct stored stored; /* with no descriptors; and no version if its header is unusable */
    struct entries entries;
    struct entry *entry; /* the last that was begun */
    bool entries_done;
    struct dir_names names; /* what the copy has here, read once the entries are done */
    bool incomplete;        /* so whatever else is here may be all that is left of a child */
    struct level *next;     /* its parent */
};

struct extraction {
    struct copy copy;
    struct report report;
    struct descent from, to;
    struct level *levels;
    struct attics attics;
    bool log_is_bad;
    int staging;
    char staging_name[sizeof STAGING_PREFIX + 16];
};

/* An object, as far as it could be opened. */
struct found {
    struct stored stored;
    bool damaged;
    bool partial; /* its xattrs could not be read */
};

void found_close(struct found *found);
void extraction_close(struct extraction *work);

/* Reports a failure to open or authenticate it, after which there is no version. */
MUST_CHECK int extraction_open(struct extraction *work, int parent, struct entry *entry,
                               struct found *out);
/* Reports an authentic header that is outdated or under a retired epoch, and then gives false. */
bool extraction_check_age(struct extraction *work, struct found *found);
/* Goes into a directory of the copy and reads its entries. Takes over what was found. */
MUST_CHECK int extraction_enter(struct extraction *work, struct found *found);
/* Reports the entries of the last level that are lost or unread. */
void extraction_report_entries(struct extraction *work);

/* Writes the whole of a directory into the destination itself, and removes the staging. */
MUST_CHECK int extraction_walk(struct extraction *work, struct found *top);
/* For one entry of the last level. A directory is only begun. */
MUST_CHECK int extraction_take(struct extraction *work, struct entry *entry);
MUST_CHECK int extraction_remove_staging(struct extraction *work);

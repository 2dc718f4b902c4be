/* Walks the copy and the destination together, on one thread. */
#pragma once

#include "common/descent.h"
#include "tools/decrypt/entries.h"
#include "tools/decrypt/quarantines.h"
#include "tools/decrypt/report.h"

#define STAGING_PREFIX "rtnfs-unfinished-"

/* A node of the walk: an object, as far as it could be opened. */
struct found {
    struct walker_node node;
    struct stored stored; /* with no version if its header is unusable */
    bool damaged;
    bool partial; /* its xattrs could not be read */

    /* What led to it: an entry, or else a name in a directory of the copy. */
    struct entry *entry;
    const char *stored_name;
    struct copy_node stored_in;
    const char *why_rescued;

    /* Of a directory that has been opened, which then has no descriptors. */
    int64_t id; /* of its node */
    struct entries entries;
    struct entry *last_entry; /* that was begun */
    bool entries_done;
    struct dir_names names; /* what the copy has here, read once the entries are done */
    bool incomplete;        /* so whatever else is here may be all that is left of a child */
};

struct extraction {
    struct copy copy;
    struct report report;
    struct descent from, to;
    struct walker walker; /* with extraction_ops */
    struct quarantines quarantines;
    bool log_is_bad;
    int staging;
    char staging_name[sizeof STAGING_PREFIX + 16];
};

extern const struct walker_ops extraction_ops;

void extraction_close(struct extraction *work);

/* The root if there is no directory. NULL if out of memory. */
struct found *found_new(struct extraction *work, struct found *directory, const char *name);
void found_release(struct found *found);
DEFINE_AUTO(struct found, found_release)

/* Reports a failure to open or authenticate it, after which there is no version. */
MUST_CHECK int extraction_open(struct extraction *work, struct copy_node parent,
                               struct entry *entry, struct found *out);
/* Reports an authentic header that is outdated or under a retired epoch, and then gives false. */
bool extraction_check_freshness(struct extraction *work, struct found *found);
/* Goes into a directory of the copy and reads its entries. */
MUST_CHECK int extraction_open_directory(struct extraction *work, struct found *directory);
/* The one in the copy that the walk is in, which is this. */
struct copy_node extraction_here(const struct extraction *work, const struct found *directory);
/* Reports the entries that are lost or unread. */
void extraction_report_entries(struct extraction *work, const struct found *directory);

/* Writes the whole of a directory into the destination itself, and removes the staging. */
MUST_CHECK int extraction_walk(struct extraction *work, struct found *top);
/* The same for one entry of the last directory that was opened, which must be no directory. */
MUST_CHECK int extraction_take_one(struct extraction *work, struct found *directory,
                                   struct entry *entry);

/* Opening the objects in a copy of a stored volume, where anything may have been planted. */
#pragma once

#include "client-module/ledger/ledger.h"
#include "client-module/published/edition.h"
#include "client-module/source/copy.h"
#include "client-module/source/scan.h"

/* An error beside the verdicts: the catalog of snapshots cannot tell what belongs there. */
#define CATALOG_DAMAGED (-ENOTRECOVERABLE)

struct copy {
    struct copy_tree *tree;
    struct view_env env; /* with only a keyring */
    struct logged log;
    bool use_log;              /* or else it only shows what is out of date */
    struct ledger *ledger;     /* this machine's, or NULL */
    struct edition *published; /* the copy's own; NULL unless it is sound */
    bool is_past_published;    /* a header has shown that to be out of date */
};

struct stored {
    const struct logged_object *logged; /* NULL if the log tells nothing of it */
    struct copy_source source;
    struct view view;       /* with no version unless the header is authentic */
    struct span extensions; /* from stored_load_extensions */
};

#define STORED_CLOSED                                                                              \
    {                                                                                              \
        .source = COPY_SOURCE_CLOSED                                                               \
    }

/* Authenticates the header. Needs stored_close even after a failure. */
MUST_CHECK int stored_open(const struct copy *copy, struct copy_node parent, const char *name,
                           struct stored *out);
void stored_close(struct stored *stored);
MUST_CHECK int stored_load_extensions(struct stored *stored);
/* Whether a name in the copy has the form of a stored name. */
bool is_stored_name(const char *name);
/* Whether an error lies with this process, and says nothing about the copy. */
bool is_own_failure(int result);
/* Whether an error says that something is absent or not authentic, and not just that it is unread.
 */
bool is_damage(int result);

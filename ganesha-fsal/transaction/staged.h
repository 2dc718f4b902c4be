/* One object's part in a transaction or a batch. */
#pragma once

#include "format/charge.h"
#include "format/header.h"
#include "ganesha-fsal/below.h"
#include "ganesha-fsal/below_xattr.h"
#include "ganesha-fsal/journal/chain.h"
#include "ganesha-fsal/journal/redo.h"
#include "ganesha-fsal/transaction/pipeline.h"

struct staged {
    struct handle *body; /* for a transaction's new object, its parent's or the export's root */
    struct handle *directory; /* whose body this is; a transaction finds it only to set the mode */
    struct stage stage;       /* its header is borrowed from the COMPOUND's arguments */
    struct header header;
    struct version version;
    struct edit *edits; /* as is their data */
    unsigned edit_count;

    /* What is stored, as read under the lock. Not for a new object. */
    struct facts facts;
    struct xattr_value old_bytes;
    struct header old_header;
    bool gains_or_loses_name; /* and, if a directory, keeps its own; set by the checks */

    struct dir_size dir_size; /* set with the charge. Its generation is zero if no note is due */
};

/* Fills in what follows from the stage. */
MUST_CHECK int staged_decode_header(struct staged *object);

/* The rest need the body locked. */

/*
 * Reads what is stored, or will be once the chain, unless NULL, is applied. -ECONFLICT unless that
 * is the expected header, or -EINPROGRESS if this may still come.
 */
MUST_CHECK int staged_compare(struct staged *object, const struct chain_link *chain);
/* Whether its blocks, their keys and its spill stay as they are. */
bool staged_keeps_body(const struct staged *object);
MUST_CHECK int staged_check_succession(const struct staged *object, uint64_t steps_max);
/* For the log, with every edit in it. *out borrows the hints. directory may be NULL. */
MUST_CHECK int staged_describe(const struct staged *object, struct handle *body,
                               struct handle *directory, struct wire_handle hints[2],
                               struct redo_object *out);

/* These cannot be refused, so a failure ends the server, and its next start does the rest. */
void staged_put_back(const struct staged *object);
void staged_finish(const struct staged *object, const struct below_file *file);
void staged_sync_on_ceph(const struct staged *object, struct below_file *file);

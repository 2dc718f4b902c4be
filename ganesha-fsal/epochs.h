/*
 * The key epoch of each volume, under which alone the server takes new headers. Thread-safe.
 *
 * A file's handle does not tell its directory, so volumes are known by id. If an export holds two
 * copies of one, the later epoch counts.
 */
#pragma once

#include "format/header.h"
#include "ganesha-fsal/below.h"
#include "keymgmt/record.h"

/* Becomes NFS4ERR_NXIO. */
#define EWRONGEPOCH ENXIO

struct volume_key {
    struct inode_key export;
    uint8_t id[VOLUME_ID_BYTES];
};

/* In op_ctx's export. */
struct volume_key volume_key_of(const uint8_t *volume_id);

struct known_volume;

/* Stands for an update in progress. Starts zeroed, and must not move until epochs_leave. */
struct epoch_pass {
    struct known_volume *volume;
    uint64_t ticket;
    struct epoch_pass *prev, *next;
};

/* -EWRONGEPOCH unless the header is of its volume's epoch. The caller may hold objects' locks. */
MUST_CHECK int epochs_enter(struct epoch_pass *pass, const struct header *header);
/* Does nothing to a pass that has not entered. */
void epochs_leave(struct epoch_pass *pass);
/* Waits for the volume's updates that are in progress now. Hold no lock. */
void epochs_drain(const uint8_t volume_id[VOLUME_ID_BYTES]);

/* After its record has been replaced by an earlier one. */
void epochs_forget(const uint8_t volume_id[VOLUME_ID_BYTES]);
/* -EPERM if a volume in the export has this id. */
MUST_CHECK int epochs_check_unused(const uint8_t volume_id[VOLUME_ID_BYTES]);
/* Calls store, which replaces the volume's record, and then moves on to that record's epoch. */
MUST_CHECK int epochs_advance(const uint8_t volume_id[VOLUME_ID_BYTES], uint32_t epoch,
                              int (*store)(void *), void *argument);

/* The directory whose record claims this id and is the latest, or NULL. It lists the export. */
MUST_CHECK int epochs_find_latest(const uint8_t volume_id[VOLUME_ID_BYTES],
                                  struct handle **directory);
/* What the record in a volume's directory claims. */
MUST_CHECK int epochs_peek_record(struct handle *directory, struct record_summary *out);

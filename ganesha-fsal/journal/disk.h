/*
 * The one adapter for what the FSAL below does not offer, and a local file system does: making
 * names and inodes durable, and keeping space in hand. Thread-safe, apart from opening and closing.
 */
#pragma once

#include "common/cleanup.h"

#include <stdbool.h>

struct disk {
    int export_fd;
    int spare_fd;    /* -1 if the log is on another file system, where a spare is no use */
    bool one_commit; /* an fsync of the log commits the export's inodes too */
    pthread_mutex_t mutex;
    bool spare_whole;   /* under mutex */
    unsigned borrowers; /* under mutex */
};

/* Needs disk_close even after a failure. */
MUST_CHECK int disk_open(struct disk *disk, const char *export_path, int journal_folder);
void disk_close(struct disk *disk);

/* Makes everything in the export durable. */
MUST_CHECK int disk_sync_export(const struct disk *disk);
/* Makes the log durable, and with `inodes` also the export's names, inodes and xattrs. */
MUST_CHECK int disk_sync_log(const struct disk *disk, int log_fd, bool inodes);

/* Whether there is too little room to tell a full disk from another cause of ENOSPC. */
bool disk_is_nearly_full(const struct disk *disk);
/* Frees the spare space, and keeps it free until disk_return_spare. */
void disk_borrow_spare(struct disk *disk);
void disk_return_spare(struct disk *disk);
/* Takes back as much as it can, ahead of a write that could use it up. */
void disk_fill_spare(struct disk *disk);
/* The same when opening, but leaves Ganesha the room that it needs in order to take a client. */
void disk_start_spare(struct disk *disk);

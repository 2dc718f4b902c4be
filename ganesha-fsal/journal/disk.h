/*
 * The one adapter for what the FSAL below does not offer, and a local file system does: making
 * names and inodes durable, and keeping space in hand. On CephFS below.h has done the first
 * already. Thread-safe, apart from opening and closing.
 */
#pragma once

#include "common/cleanup.h"

#include <stdbool.h>
#include <stdint.h>

struct disk {
    bool on_ceph; /* then it has no descriptors */
    int export_fd;
    int spare_fd;    /* -1 if the log is on another file system, where a spare is no use */
    bool one_commit; /* an fsync of the log commits the export's inodes too */
    pthread_mutex_t mutex;
    bool spare_whole;             /* under mutex */
    unsigned borrowers;           /* under mutex */
    _Atomic int64_t next_look_ns; /* on CephFS: when to ask again how full it is */
    _Atomic bool in_margin;       /* and the last answer */
};

/* Needs disk_close even after a failure. */
MUST_CHECK int disk_open(struct disk *disk, const char *export_path, int journal_folder);
void disk_close(struct disk *disk);

/* Makes everything in the export durable. */
MUST_CHECK int disk_sync_export(const struct disk *disk);
/* Makes the log durable, and with `inodes` also the export's names, inodes and xattrs. */
MUST_CHECK int disk_sync_log(const struct disk *disk, int log_fd, bool inodes);
/* With so many updates in the log, a checkpoint is due. */
unsigned disk_updates_max(const struct disk *disk);

/* Whether there is too little room to tell a full disk from another cause of ENOSPC. */
bool disk_is_nearly_full(const struct disk *disk);
/* Whether so many bytes would leave it short of that. On CephFS, it asks only about many. */
bool disk_has_room(const struct disk *disk, uint64_t bytes);
/* Of what the file system calls free, the bytes that no write will get. */
uint64_t disk_withheld_bytes(struct disk *disk, uint64_t total_bytes);
/* Frees the spare space, and keeps it free until disk_return_spare. */
void disk_borrow_spare(struct disk *disk);
void disk_return_spare(struct disk *disk);
/* Takes back as much as it can, ahead of a write. False if only refusing the write can keep it. */
bool disk_keep_spare(struct disk *disk);
/* The same when opening, but leaves Ganesha the room that it needs in order to take a client. */
void disk_start_spare(struct disk *disk);

/* One run, which its threads share. */
#pragma once

#include "tools/mirror/mirror.h"
#include "tools/mirror/sums.h"

/* What a call has given, set apart from this machine's own errors. */
enum {
    SERVER_DENIED = -6000,
    SERVER_LOST, /* the snapshot, or the volume */
    SERVER_FAILED,
};

/* A name in a directory. The root has zeros for both. */
struct spot {
    struct object_key directory;
    uint8_t name[NAME_HASH_BYTES];
};

struct work {
    const struct mirror_settings *settings;
    struct mirror_folder *folder;
    struct mirror_totals *totals;
    struct record_summary record; /* as it was just after the snapshot */
    struct nfs_fh root;           /* the snapshot's */
    int64_t since;                /* the copy's snapshot; zero to compare every name */
    bool checks_all;
    struct sums sums;
    _Atomic unsigned reads; /* calls for bodies that are on their way */
    _Atomic int failure;    /* the first of any thread, which ends the others */
    _Atomic bool doubts;    /* that the server has told all that has changed */
};

/* Thread-safe. It is kept with the index's changes, and so undone with them. */
MUST_CHECK int work_note(struct work *work, enum mirror_finding finding, const struct spot *spot,
                         const char *detail);
MUST_CHECK int work_note_locked(struct work *work, enum mirror_finding finding,
                                const struct spot *spot, const char *detail);
/* For the result of a call. */
MUST_CHECK int work_result(int result);

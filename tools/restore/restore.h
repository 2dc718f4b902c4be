/* Bringing a file or tree back from a snapshot, through a mount (docs/reference/restore.md). */
#pragma once

#include "common/cleanup.h"

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum restore_note {
    RESTORE_FAILED,
    RESTORE_DIFFERS,  /* and is overwritten only by consent */
    RESTORE_NARROWED, /* it had rules, so its mode lets in fewer people than it did */
};

struct restore_totals {
    _Atomic uint64_t compared;
    _Atomic uint64_t unchanged;
    _Atomic uint64_t planned;
    _Atomic uint64_t restored;
    _Atomic uint64_t taken_over; /* regular files that were someone else's */
    _Atomic uint64_t bytes;
    _Atomic uint64_t differing;
    _Atomic uint64_t failed;
};

struct restore {
    int from, to;                    /* directories */
    const char *from_name, *to_name; /* in those; "." for themselves */
    /* If not empty, only this path below them is restored, with the directories that it lacks. */
    const char *only;
    bool is_abroad;  /* `to` is outside the snapshot's mount */
    bool overwrites; /* `consent` may set it */

    /* All but `consent` are called from any thread. A failure of `proceed` ends the work. */
    int (*proceed)(struct restore *restore);
    /* The path is below to_name. `why`, if any, and with RESTORE_FAILED the error say more. */
    void (*note)(struct restore *restore, enum restore_note note, const char *path, int error,
                 const char *why);
    /* Before the first change, if anything differs and `overwrites` is not set. */
    int (*consent)(struct restore *restore);
    /* Seals an empty file of a volume to its owner. */
    int (*seal)(struct restore *restore, int fd);

    struct restore_totals totals;
};

/* It goes on past what it cannot restore. The changes are not synced. */
MUST_CHECK int restore_run(struct restore *restore);

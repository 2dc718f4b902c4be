/* What a scan of one stored file finds, for repair to act on. */
#pragma once

#include "client-module/source/scan.h"
#include "tools/repair/stored_file.h"
#include "tools/verify/stretches.h"

/* Set `take` and `context`, and zero the rest. It must not move. */
struct inspection {
    struct scan_sink sink;
    /* Gets each run of verified blocks, in order. May be NULL. */
    int (*take)(void *context, uint64_t first, size_t count, const uint8_t *plain);
    void *context;

    struct stretches lost;                  /* blocks, and all that a bad page may have held */
    struct stretches bad_pages[HEIGHT_MAX]; /* their indexes, from level 1 up */
    bool spill_lost;
    bool closed;            /* some of it is denied to the caller, or sealed */
    struct span extensions; /* borrows from the view */
    struct view_env env;
    struct view view;
};

/* The probe must have a version. REPAIR_CHANGED if the server moves on from it. */
MUST_CHECK int inspection_run(struct inspection *inspection, struct volume *volume,
                              const struct stored_file *probe);
void inspection_close(struct inspection *inspection);
bool inspection_found_damage(const struct inspection *inspection);

/*
 * Reads places of that version's body as they are. *got counts the bytes up to the end of the
 * stored file. REPAIR_UNREADABLE if the server fails to give any of them.
 */
MUST_CHECK int inspection_read(struct volume *volume, const struct stored_file *probe,
                               struct place first, size_t count, uint8_t *out, size_t *got);

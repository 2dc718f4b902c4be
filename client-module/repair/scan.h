/* Reads all of one version of an object, and carries on past whatever fails verification. */
#pragma once

#include "client-module/repair/stored.h"
#include "client-module/verify/stretches.h"
#include "client-module/volume/ciphers.h"

/* Set the first two, and zero the rest. */
struct scan {
    /* Gets each run of verified blocks, in order. May be NULL. */
    int (*take)(void *context, uint64_t first, size_t count, const uint8_t *plain);
    void *context;

    struct stretches lost;                  /* blocks, and all that a bad page may have held */
    struct stretches bad_pages[HEIGHT_MAX]; /* their indexes, from level 1 up */
    bool spill_lost;
    bool closed;            /* some of it is denied to the caller, or sealed */
    struct span extensions; /* borrows from the probe too */

    struct page *spill;
    struct block_choice choice;
};

/* The probe must have a version. REPAIR_CHANGED if the server moves on from it. */
MUST_CHECK int scan_run(struct scan *scan, struct volume *volume, const struct stored_file *probe);
void scan_close(struct scan *scan);
bool scan_found_damage(const struct scan *scan);

/*
 * Reads places of that version's body, with zeros past the end of the stored file. *got counts the
 * bytes up to that end. REPAIR_UNREADABLE if the server fails to give any of them.
 */
MUST_CHECK int scan_read(struct volume *volume, const struct stored_file *probe, struct place first,
                         size_t count, uint8_t *out, size_t *got);

/* What this folder's own files share. */
#pragma once

#include "client-module/published/published.h"

struct published {
    struct remote remote;
    const struct keyring *keyring;
    struct ledger *ledger;
    int cache; /* or -1 */
    _Atomic uint64_t machine;

    pthread_mutex_t writing; /* held across a publication; guards the principal */
    char principal[256];     /* empty until one has needed it */
    _Atomic bool is_leaving; /* so a large merge gives up */

    pthread_mutex_t
        refilling; /* so that one thread fetches what the cache has lost; before `reading` */

    pthread_mutex_t reading; /* held across a fetch; after `writing`; guards the next two */
    bool wants_whole;
    int64_t read_ns; /* when the latest reading that succeeded began */

    pthread_mutex_t lock; /* guards the rest; never held across I/O */
    struct edition *edition;
    struct refusal refusal;
    uint8_t refused_digest[DIGEST_BYTES]; /* of the stored index, or zeros if there was none */
    uint64_t refused_position;
    _Atomic uint64_t position; /* the edition's */
    _Atomic bool is_refused;
    _Atomic uint64_t restore_start;

    /* undone.c */
    struct undone_removal undone[INDEX_UNDONE_MAX]; /* with no author if our own ledger says so */
    _Atomic unsigned undone_count;
};

/* Makes it the latest, unless a later one has come meanwhile, and notes it in the ledger. */
MUST_CHECK int published_take_up(struct published *published, struct edition *edition);
/* Works out again which removals are undone. */
MUST_CHECK int undone_review(struct published *published, const struct edition *edition);

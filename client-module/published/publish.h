/* Adding to a volume's published ledger. Thread-safe. These block on the network. */
#pragma once

#include "client-module/published/published.h"

struct publication {
    bool is_hurried; /* so it leaves large merges to others */
    /* Hears of an object whose state here is of another history than the published one. */
    int (*forked)(void *context, const struct ledger_entry *own);
    void *context;
    bool offers_all; /* that the ledger knows, whoever wrote it */
    uint64_t count;  /* of the entries that were new */
};

/*
 * Publishes the ring's record, the removals that are undone and, once the published ledger has been
 * read whole, what the ledger has unpublished. Makes an index if there is none, and stores nothing
 * if nothing is new. Returns 1, having done nothing, if the caller's role may not write.
 */
MUST_CHECK int publish(struct published *published, struct publication *publication,
                       struct fault *fault);
/* Spares that asking the server whom the caller acts as. Call it before there are threads. */
void publish_as(struct published *published, const char principal[256]);
/* Whether that might find something to do. Never blocks. */
bool publish_is_due(struct published *published);
/* Makes a publication that is not hurried give up its merge, with -EINTR, from now on. */
void publish_stop_merging(struct published *published);

struct withdrawal {
    /* May be NULL. */
    bool (*drops)(const struct published_entry *entry, void *context);
    void *context;
    uint32_t author; /* all of whose entries go too; or zero */

    /* For an admin. An era can also take the place of an edition that is damaged. */
    bool starts_era;
    bool is_restore;             /* so that every machine gives up what it has seen */
    const struct record *former; /* that the restore has replaced, or NULL */
    uint64_t known_position;     /* which the era must come after */

    uint64_t count;     /* of the entries that went */
    uint64_t era_start; /* of the edition that it has stored */
};

/* Takes entries out of the published ledger, which it reads whole. */
MUST_CHECK int publish_withdrawal(struct published *published, struct withdrawal *withdrawal,
                                  struct fault *fault);

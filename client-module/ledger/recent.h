/*
 * The file of recent entries: a small hash table in front of the database. Putting an entry there
 * is one write to space that is already allocated. That outlives the process and shows to the
 * others at once, for a small part of the cost of a commit. The file also carries the ledger's
 * locks. Everything from recent_prepare on needs RECENT_ACCESS.
 */
#pragma once

#include "object/freshness.h"

enum {
    RECENT_BUCKETS = 256,
    RECENT_SLOTS = 16,       /* in a bucket */
    RECENT_SLOT_BYTES = 256, /* divides a sector, so that a power cut tears none */
};

enum recent_lock {
    RECENT_ACCESS,   /* exclusive, for each use of the ledger */
    RECENT_PRESENCE, /* shared, for as long as the ledger is open */
};

/* type is F_RDLCK, F_WRLCK or F_UNLCK. -EBUSY once the time is up. */
MUST_CHECK int recent_lock(int file, enum recent_lock lock, short type, int64_t patience_ns);

/* Gives a new file its size. -EBADMSG if it has another. */
MUST_CHECK int recent_prepare(int file);

/*
 * Returns 1 with the entry, or 0. *place is where the object's entry is or would go, and is
 * negative if its bucket is full.
 */
MUST_CHECK int recent_find(int file, const uint8_t id[OBJECT_ID_BYTES], struct ledger_entry *out,
                           off_t *place);
MUST_CHECK int recent_put(int file, off_t place, const struct ledger_entry *entry);

/* The visitor returns 1 to have the entry stored as it has changed it. */
MUST_CHECK int recent_each(int file, int (*visit)(void *, struct ledger_entry *), void *context);
MUST_CHECK int recent_clear(int file);

/* All the entries of one directory that can still be read. */
#pragma once

#include "tools/decrypt/stored_copy.h"

struct entry {
    char stored[2 * NAME_HASH_BYTES + 1];
    uint8_t id[OBJECT_ID_BYTES];
    mode_t type;
    bool is_displaced; /* another object has its stored name */
    UT_hash_handle by_name, by_stored;
    char name[];
};

/* Starts zeroed. */
struct entries {
    struct entry *by_name, *by_stored;
    bool damaged; /* some are lost */
    bool unread;  /* some could not be read */
};

MUST_CHECK int entries_read(struct stored *directory, struct entries *out);
void entries_clear(struct entries *entries);

/* These give NULL if there is none. entries_next takes NULL for the first. */
struct entry *entries_next(const struct entries *entries, const struct entry *previous);
struct entry *entries_by_name(const struct entries *entries, const char *name);
struct entry *entries_by_stored(const struct entries *entries, const char *stored);

/* The name with a suffix, cut to fit and numbered until no entry has it and nothing in `taken`. */
void entries_spare_name(const struct entries *entries, int taken, const char *name,
                        const char *suffix, char out[256]);

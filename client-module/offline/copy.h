/* Opening the objects in a copy of a stored volume, where anything may have been planted. */
#pragma once

#include "client-module/ledger/ledger.h"
#include "client-module/offline/logged.h"
#include "client-module/volume/cache.h"
#include "client-module/volume/version.h"

struct copy {
    const struct keyring *keyring;
    struct logged log;
    bool use_log;          /* or else it only shows what is out of date */
    struct ledger *ledger; /* this machine's, or NULL */
};

struct stored {
    int directory; /* if it is stored as one, whatever state its body is in; or -1 */
    int body;
    struct version *version;
    const struct logged_write *writes; /* where else its pages and blocks may be */
    struct page *spill;
    struct span extensions; /* from stored_load_extensions */
};

#define STORED_CLOSED                                                                              \
    {                                                                                              \
        .directory = -1, .body = -1                                                                \
    }

/* Opens nothing but a regular file: -EMEDIUMTYPE. Returns the descriptor. */
MUST_CHECK int copy_open_file(int directory, const char *name);

/*
 * Authenticates the header: -EKEYEXPIRED if it claims a later epoch than the record's. Needs
 * stored_close even after a failure.
 */
MUST_CHECK int stored_open(const struct copy *copy, int parent, const char *name,
                           struct stored *out);
void stored_close(struct stored *stored);
MUST_CHECK int stored_load_extensions(const struct copy *copy, struct stored *stored);
/*
 * Reads from the body. What is missing or unreadable comes as zeros, and so fails its check. Gives
 * -EIO if some was unreadable, and sets the flag of each such block unless `unread` is NULL.
 */
int stored_read(const struct stored *stored, struct place place, size_t size, uint8_t *out,
                bool *unread);

/* Whether a name in the copy has the form of a stored name. */
bool is_stored_name(const char *name);
/* Whether an error lies with this process, and says nothing about the copy. */
bool is_own_failure(int result);
/* Whether an error says that something is absent or not authentic, and not just that it is unread.
 */
bool is_damage(int result);

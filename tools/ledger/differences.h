/* Where the ledgers disagree with a volume, or with another machine. These block. */
#pragma once

#include "client-module/ledger/volumes.h"
#include "client-module/published/published.h"

/* The caller sets the first part, and zeroes the rest. */
struct differences {
    struct ledger *ledger;
    const char *share; /* as in ledger/volumes.h */
    struct span record;
    struct remote remote;
    const struct keyring *keyring;
    /* Hears of a rollback, a fork or a lost seal. path is NULL if the object's name was not found.
     */
    int (*show)(void *context, enum verdict verdict, const uint8_t *id, const char *path);
    void *context;

    struct ledger_entry *objects; /* as the other side has them */
    size_t count;
    uint64_t skipped;  /* paths that are damaged or denied */
    uint64_t unsealed; /* files that have not gone back, but whose seals are not as pinned */
    uint64_t unmet;    /* objects that only the ledger has */

    struct published *published; /* with no ledger */
    struct edition *edition;     /* from before the search */
    enum verdict of_published;   /* as any machine would judge it */
    uint64_t against_published;  /* of the objects, those that do not follow from it */
};

void differences_clear(struct differences *differences);

/* A ledger_import.forked. */
MUST_CHECK int differences_add(void *differences, const struct ledger_entry *object);
/* Shows what was added as forks. A ledger holds no names, so it asks the server for those. */
MUST_CHECK int differences_show_forks(struct differences *differences);

/* Returns 1, with that one's id, if the share held another volume. */
MUST_CHECK int differences_find_former_volume(const struct differences *differences,
                                              uint8_t id[VOLUME_ID_BYTES], struct fault *fault);
/* Shows each slot of the record that has a key, though this machine has seen it shut out. */
MUST_CHECK int differences_find_returned(const struct differences *differences,
                                         const struct record *record,
                                         int (*show)(void *context, const struct record_slot *slot),
                                         void *context, struct fault *fault);
/* Goes through the volume, and shows and adds each object that does not follow from the ledgers. */
MUST_CHECK int differences_find_objects(struct differences *differences, struct fault *fault);
/* After that, or differences_show_forks. NULL if the object is not among them. */
struct ledger_entry *differences_find(const struct differences *differences,
                                      const uint8_t id[OBJECT_ID_BYTES]);
/* Goes through the volume again, and notes each object in the ledger. */
MUST_CHECK int differences_note_all(struct differences *differences, struct fault *fault);

/* Moving a volume's objects off its older key epochs, while it is in use. */
#pragma once

#include "client-module/store/store.h"
#include "tools/rekey/workers.h"

/* Something that may still need an older epoch. */
struct leftover {
    enum leftover_cause {
        LEFT_DENIED,   /* the caller may not write the object, or these blocks of it */
        LEFT_SEALED,   /* these blocks are sealed to others */
        LEFT_UNLISTED, /* the caller may not look into the directory */
        LEFT_FAILED,
    } cause;
    int error;         /* with LEFT_FAILED */
    const char *path;  /* from the volume's root; only its end if it is very long */
    const char *owner; /* empty if unknown */
    uint64_t first;
    uint64_t end;   /* zero if the whole object is meant */
    uint32_t epoch; /* the oldest that it uses, or zero if unknown */
};

struct rekey {
    struct workers *workers;
    uint32_t epoch; /* nothing is to need an older one */
    /* May be called from several threads at once. */
    void (*leave)(const struct rekey *rekey, const struct leftover *leftover);
};

/*
 * Goes through the volume once, so it may miss what is renamed meanwhile. It fails only for what
 * would stop every object, such as a full disk. Any moment is safe to stop at.
 */
MUST_CHECK int rekey_volume(const struct rekey *rekey, struct store *store);

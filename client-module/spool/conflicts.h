/*
 * What delivering spools has had to do otherwise than was asked. This machine keeps one sealed list
 * for each volume, until the user clears it. These block on the disk.
 */
#pragma once

#include "keymgmt/keyring.h"

#include <limits.h>

/* The values are stored. */
enum conflict_kind {
    CONFLICT_KEPT_BOTH,   /* this machine's version has another name */
    CONFLICT_NOT_REMOVED, /* it had changed */
    CONFLICT_NOT_MOVED,   /* it had gone or changed, so it was not renamed or linked */
    CONFLICT_REMADE,      /* a directory that had gone was needed */
    CONFLICT_KINDS
};

struct conflict {
    enum conflict_kind kind;
    uint64_t time; /* seconds since 1970 */
    char path[PATH_MAX];
    char kept_as[256]; /* a name in the same directory, or empty */
};

const char *conflict_kind_name(enum conflict_kind kind);

/* Unless it is listed already. */
MUST_CHECK int conflicts_add(int folder, const struct keyring *keyring,
                             const struct conflict *conflict);
/* Visits each, the oldest first. One that the ring cannot open now comes as NULL. */
MUST_CHECK int conflicts_each(int folder, const struct keyring *keyring,
                              void (*visit)(const struct conflict *, void *), void *context);
/* Opens none of them. */
uint64_t conflicts_count(int folder, const struct keyring *keyring);
MUST_CHECK int conflicts_clear(int folder, const struct keyring *keyring);

/*
 * Turns a copy of a stored volume into plain files (docs/reference/decrypt.md). It trusts nothing
 * there.
 */
#pragma once

#include "tools/decrypt/input.h"

enum decrypt_finding {
    DECRYPT_DAMAGED,
    DECRYPT_OUTDATED,   /* the server's log or a ledger has a later state */
    DECRYPT_NOT_KEPT,   /* the destination refused it */
    DECRYPT_SEALED,     /* a range whose key others hold */
    DECRYPT_DENIED,     /* this user may not read that part of the copy */
    DECRYPT_UNREADABLE, /* reading it failed, so nothing is known of it */
    DECRYPT_NEEDS_ROOT,
    DECRYPT_NEEDS_SUID, /* it would give a privilege */
    DECRYPT_RESCUED,    /* authentic, but its name is lost */
    DECRYPT_IGNORED,    /* in the copy, but not in its directory's entries */
    DECRYPT_FINDINGS
};

struct decrypt_totals {
    uint64_t directories;
    uint64_t files; /* names of all other types */
    uint64_t bytes; /* apart from holes */
    uint64_t findings[DECRYPT_FINDINGS];
    bool log_would_help;
    bool record_seems_old;
    bool behind_log;
    bool ledger_failed;
    bool behind_published;
};

struct decrypt_settings {
    const char *destination; /* new or empty */
    const char *snapshot;    /* NULL for the live volume */
    const char *subtree;     /* NULL for everything */
    const char *log;         /* the server's, to complete files from; or NULL */
    bool strays;             /* rescue them from intact directories too */
    bool suid;               /* keep set-id bits, devices and security xattrs */
    bool no_ledger;          /* consult neither this machine's nor the published one */
    const char *head;        /* or NULL */

    void (*found)(enum decrypt_finding finding, const char *path, const char *detail);
    void (*progress)(const struct decrypt_totals *totals); /* called often; may be NULL */
};

/* Damage is a finding, not a failure. The keyring has come from the input. */
MUST_CHECK int decrypt_extract(const struct decrypt_settings *settings,
                               const struct decrypt_input *input, const struct keyring *keyring,
                               struct decrypt_totals *totals, struct fault *fault);

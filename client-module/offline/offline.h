/* Turns a copy of a stored volume into plain files (docs/backup.md). It trusts nothing there. */
#pragma once

#include "keymgmt/keyring.h"

enum offline_finding {
    OFFLINE_DAMAGED,
    OFFLINE_OUTDATED,   /* the server's log or this machine's ledger has a later state */
    OFFLINE_NOT_KEPT,   /* the destination refused it */
    OFFLINE_SEALED,     /* a range whose key others hold */
    OFFLINE_DENIED,     /* this user may not read that part of the copy */
    OFFLINE_UNREADABLE, /* reading it failed, so nothing is known of it */
    OFFLINE_NEEDS_ROOT,
    OFFLINE_NEEDS_SUID, /* it would give a privilege */
    OFFLINE_RESCUED,    /* authentic, but its name is lost */
    OFFLINE_IGNORED,    /* in the copy, but not in its directory's entries */
    OFFLINE_FINDINGS
};

struct offline_totals {
    uint64_t directories;
    uint64_t files; /* names of all other types */
    uint64_t bytes; /* apart from holes */
    uint64_t findings[OFFLINE_FINDINGS];
    bool log_would_help;
    bool record_seems_old;
    bool behind_log;
    bool ledger_failed;
};

struct offline_settings {
    const char *stored;
    const char *destination; /* new or empty */
    const char *subtree;     /* NULL for everything */
    const char *log;         /* the server's, to complete files from; or NULL */
    bool strays;             /* rescue them from intact directories too */
    bool suid;               /* keep set-id bits, devices and security xattrs */
    bool no_ledger;

    void (*found)(enum offline_finding finding, const char *path, const char *detail);
    void (*progress)(const struct offline_totals *totals); /* called often; may be NULL */
};

/* Checks that the folder is a usable copy, and reads its record. The caller frees *record. */
MUST_CHECK int offline_read_record(const char *stored, uint8_t **record, size_t *size,
                                   struct fault *fault);

/* Damage is a finding, not a failure. The keyring is that of the record. */
MUST_CHECK int offline_extract(const struct offline_settings *settings,
                               const struct keyring *keyring, struct span record,
                               struct offline_totals *totals, struct fault *fault);

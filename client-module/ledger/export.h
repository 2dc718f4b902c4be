/* A ledger as one authenticated file, for another machine (docs/reference/ledger.md). */
#pragma once

#include "client-module/ledger/volumes.h"
#include "keymgmt/keyring.h"

#define LEDGER_EXPORT_MAGIC "RTNFSLGR"

enum {
    LEDGER_EXPORT_BYTES_MAX = 1 << 30 /* some 14 million objects */
};

struct ledger_export {
    struct ledger_head head;
    struct span record;  /* empty for none; not verified */
    struct span entries; /* for ledger_entry_decode, which will not fail */
    uint64_t count;      /* of the objects that are not gone */
};

/* The caller frees *file. */
MUST_CHECK int ledger_export(struct ledger *ledger, const struct keyring *keyring, uint8_t **file,
                             size_t *size, uint64_t *count, struct fault *fault);

/* Reads to the end, but stops early in any other kind of file. The caller frees *file. */
MUST_CHECK int ledger_export_read(int fd, uint8_t **file, size_t *size);
/* Authenticates and parses a file, and borrows from it. */
MUST_CHECK int ledger_export_open(const struct keyring *keyring, struct span file,
                                  struct ledger_export *out, struct fault *fault);

struct ledger_import {
    uint64_t newer; /* objects of which the export knew more */
    struct ledger_record_order record;
    /* Hears of each object whose two histories differ. The ledger keeps its own. */
    int (*forked)(void *context, const struct ledger_entry *theirs);
    void *context;
};

/* Takes all that is newer. Never lowers anything, so it can be cut short and repeated. */
MUST_CHECK int ledger_import(struct ledger *ledger, const struct ledger_export *export,
                             struct ledger_import *import, struct fault *fault);

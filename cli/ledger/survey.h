/* Goes through a volume's names, and gives the state of each object. It reads no file's data. */
#pragma once

#include "client-module/ledger/entry.h"
#include "client-module/store/store.h"

struct survey {
    int (*visit)(void *context, const char *path, const struct ledger_entry *state);
    void *context;
    uint64_t skipped; /* paths that are damaged or denied */
};

MUST_CHECK int survey_volume(struct store *store, struct survey *survey, struct fault *fault);

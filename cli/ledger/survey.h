/* Goes through a volume's names, and shows each one's object. It reads no file's data. */
#pragma once

#include "client-module/store/store.h"
#include "common/fault.h"

struct survey {
    int (*visit)(void *context, const char *path, struct store_object *object);
    void *context;
    bool is_done;     /* a visit may set this */
    uint64_t skipped; /* paths that are damaged or denied */
};

MUST_CHECK int survey_volume(struct store *store, struct survey *survey, struct fault *fault);

/*
 * What rtnfs verify prints: lines as they come, or one JSON object at the end
 * (docs/reference/verify.md).
 */
#pragma once

#include "common/json.h"
#include "tools/repair/repair.h"
#include "tools/verify/verify.h"

struct report {
    struct store *store; /* while it is checked */
    json_t *findings;    /* these two are NULL for text */
    json_t *repairs;
    bool lacks_memory;
    bool complete;
    bool is_sound; /* as it is now, whatever a repair has lost */
    struct verify_totals totals;
    uint64_t rollbacks; /* among the damaged */
    uint64_t left;      /* by the repair */
    uint64_t changes;   /* by the repair */
    uint64_t losses;    /* the changes that lost something */
    uint64_t failures;  /* what was left because the server failed */
    uint64_t held;      /* by a repair that is not finished */
    uint64_t forgotten;
    uint64_t discarded;
};

MUST_CHECK int report_open(struct report *report, bool as_json);
void report_close(struct report *report);

struct verify_observer report_verify_observer(struct report *report);
struct repair_observer report_repair_observer(struct report *report);
void report_erase_progress(void);

/*
 * Sets key to the escaped path, or to null. That form could also be some other file's very name, so
 * if it differs, hex_key gets the bytes.
 */
MUST_CHECK int report_set_path(json_t *object, const char *key, const char *hex_key,
                               const char *path);

/* The last words on standard output. failure is NULL if there was none. */
MUST_CHECK int report_finish(const struct report *report, const struct fault *failure);

/* What the commands share that open a volume whatever its ledgers say. */
#pragma once

#include "cli/keys/session.h"
#include "common/json.h"
#include "tools/ledger/differences.h"

struct opening {
    struct session session;
    const char *file; /* NULL for standard input or output */
    char share_key[PATH_MAX];
    struct ledger *ledger;
    struct published *published; /* which has that ledger, and may be refused */
    struct differences found;
    json_t *differences; /* for --json, and otherwise NULL */
};

#define OPENING_START(opening)                                                                     \
    {                                                                                              \
        .session = SESSION_START((opening).session)                                                \
    }

void opening_clear(struct opening *opening);

/* extra is three more options, or NULL. */
MUST_CHECK int opening_parse(struct opening *opening, struct usage usage,
                             const struct option_spec *extra, int argc, char **argv,
                             struct fault *fault);
MUST_CHECK int opening_open(struct opening *opening, bool any_volume, struct fault *fault);
/* Makes `published` anew, and reads it. A refusal is no failure. */
MUST_CHECK int opening_read_published(struct opening *opening, enum published_depth depth,
                                      struct fault *fault);

/* For people, and for JSON. */
const char *difference_title(enum verdict verdict);
const char *difference_kind(enum verdict verdict);
/* Takes the item. */
MUST_CHECK int opening_collect(struct opening *opening, json_t *item);
MUST_CHECK int opening_collect_record(struct opening *opening, enum verdict verdict);
/* Takes the report. */
MUST_CHECK int ledger_print_json(json_t *report);

/*
 * The last number that each mount has had applied in each of its slots
 * (docs/reference/batches.md). The log has the recent ones, and each checkpoint saves them in a
 * file beside it. Thread-safe, apart from opening and closing.
 */
#pragma once

#include "ganesha-fsal/journal/redo.h"

struct numbers;

MUST_CHECK int numbers_open(int journal_folder, struct numbers **out);
/* Accepts NULL. */
void numbers_close(struct numbers *numbers);
/* Makes them durable. */
MUST_CHECK int numbers_save(struct numbers *numbers);
/* False since a full disk has kept that from saving all. */
bool numbers_are_safe(const struct numbers *numbers);

/* A slot that an update has to itself. Starts zeroed. */
struct number_claim {
    struct numbers *numbers;
    struct redo_number number;
};

/*
 * This and those below act for op_ctx's caller. -EALREADY if the number has been applied, and
 * -EAGAIN while another update has the slot.
 */
MUST_CHECK int numbers_claim(struct numbers *numbers, const struct update_number *number,
                             int64_t began_ns, struct number_claim *out);
void numbers_release(struct number_claim *claim);
/* The update can no longer be refused. Does nothing for one that has no number. */
void numbers_note(struct numbers *numbers, const struct redo_number *number);

/*
 * Writes the value of KEY_APPLIED. -EAGAIN while the mount has an update in progress. What a dead
 * mount sent can still be on its way, so from then on older clients than the caller are refused,
 * and so are requests that began before this one.
 */
MUST_CHECK int numbers_describe(struct numbers *numbers, uint64_t mount_id, struct writer *out);
void numbers_forget(struct numbers *numbers, uint64_t mount_id);

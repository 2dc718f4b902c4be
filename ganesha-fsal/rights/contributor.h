/*
 * A contributor adds objects, and changes one only while making it. Until then its body has a mark,
 * with the time of its latest update.
 */
#pragma once

#include "ganesha-fsal/below.h"

struct name_change;
struct transaction;

/* Whether the body is the caller's, and is still being made. */
bool contributor_is_making(struct handle *body, const struct facts *facts);

/* Someone else writes it, so it is no longer being made. */
void contributor_note_other_writer(struct handle *body);

/* The rest do nothing for other roles. */

/* Everything is locked, and each stored header is the expected one. */
MUST_CHECK int contributor_check(const struct transaction *transaction,
                                 const struct name_change *change);
MUST_CHECK int contributor_note_creation(struct handle *body);
void contributor_note_update(struct handle *body, const struct facts *facts);
/* Before the state goes. */
void contributor_note_close(struct handle *file, struct state_t *state);

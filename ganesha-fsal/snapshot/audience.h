/*
 * Who may see what in a snapshot: only those whom both its own modes and the live volume's modes
 * and rules let in (docs/reference/snapshots.md#who-sees-what). Zero or -EACCES. Hold no lock.
 */
#pragma once

#include "ganesha-fsal/snapshot/past.h"

/* Whether the caller can get to where the object is now, or last was. The rest assume that. */
MUST_CHECK int audience_check_reach(struct past *past);
MUST_CHECK int audience_check_search(struct past *directory);
/* The part of that which is about what has taken its place (successors.h). */
MUST_CHECK int audience_check_successors(struct past *past);
/*
 * For so many bytes of a file's body, or with none for opening it. is_changed and the state are
 * from past_state. Returns 1 if block rules have allowed it.
 */
MUST_CHECK int audience_check_read(const struct past *file, bool is_changed,
                                   const struct past_state *state, uint64_t offset,
                                   uint64_t length);
/* Whether it has and had no rules, and the caller may read it. A refusal here is not audited. */
bool audience_may_read_all(const struct past *file, bool is_changed,
                           const struct past_state *state);

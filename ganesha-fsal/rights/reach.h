/*
 * A handle outlasts the look-up that gave it. So whenever one is used, the caller must still be
 * able to search every directory above its object. Thread-safe.
 */
#pragma once

#include "ganesha-fsal/transaction/staged.h"

/*
 * -EACCES if a directory is shut to the caller, and -ESTALE if the server cannot tell where the
 * object lies. The second takes a handle without its tag. Hold no lock.
 */
MUST_CHECK int reach_check(struct handle *object);
MUST_CHECK int reach_check_wire(struct span wire, bool had_tag);
/* Whether no mode keeps the caller from anything in the volume. */
bool reach_is_unlimited(void);

/* Before the caller gets a handle of the entry, whose owner is given. The directory is locked. */
void reach_note_lookup(struct handle *directory, const char *name, struct handle *entry,
                       uid_t owner);
MUST_CHECK int reach_note_creation(struct handle *directory, const char *name,
                                   struct handle *object);
/* Before an object gains a name. Returns 1 if it has made a note, which must be durable first. */
MUST_CHECK int reach_note_name(struct handle *directory, const char *name, struct handle *object,
                               bool loses_another);

/* Whether these changes could put something out of anyone's reach. */
bool reach_narrows_by_mode(const struct staged *object);
bool reach_narrows_by_moving_to(struct handle *directory);
/* After such a change, and before the reply. */
void reach_note_narrowing(void);

/*
 * What the caller may do to an object, by their role, its owner and its mode
 * (docs/reference/roles.md). A file with block rules answers to the guard instead of its mode.
 * These take no lock.
 */
#pragma once

#include "ganesha-fsal/below.h"
#include "keymgmt/record.h"

enum role role_of_caller(void);
/* -EACCES for a lesser role. */
MUST_CHECK int role_require(enum role least);

/* Whether the caller is this principal, or has adopted what they made. */
bool role_stands_for(const char *maker);
bool role_owns(struct handle *object, const struct facts *facts);

/* Those of FSAL_R_OK, FSAL_W_OK and FSAL_X_OK that the role leaves of what modes or rules give. */
fsal_accessflags_t role_limit(struct handle *object, const struct facts *facts,
                              fsal_accessflags_t given);
/* Zero or -EACCES, for a mask of those. The second gives an editor no more than a member. */
MUST_CHECK int role_access(struct handle *object, const struct facts *facts,
                           fsal_accessflags_t wanted);
MUST_CHECK int role_access_by_mode(struct handle *object, const struct facts *facts,
                                   fsal_accessflags_t wanted);

/* Zero or -EPERM. */
MUST_CHECK int role_check_new_mode(struct handle *body, const struct facts *facts, mode_t mode);
/* For a change of the directory's names. loser is the object that loses one, or NULL. */
MUST_CHECK int role_check_directory(struct handle *directory, struct handle *loser);

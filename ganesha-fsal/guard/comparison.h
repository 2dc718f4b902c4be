/* Works out, with no key, whether a new tree differs from the old one only where it may. */
#pragma once

#include "ganesha-fsal/guard/caller_rights.h"
#include "ganesha-fsal/journal/chain.h"

/*
 * For an object that does not shrink. Besides the leaf entries, it checks that every page of the
 * new tree will match its digest, and that every data key in use stays as it is.
 */
MUST_CHECK int comparison_check(const struct caller_rights *caller, const struct staged *object,
                                const struct chain_link *link);

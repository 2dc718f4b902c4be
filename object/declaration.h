/*
 * Each owner's word on which ranges of a file they keep sealed, and under which statements
 * (docs/reference/format.md). It says all of that at once, so a machine that has missed some
 * declarations needs only the last. It stays when the last range has gone, to show who ended that.
 */
#pragma once

#include "format/header.h"
#include "keymgmt/keyring.h"

/*
 * Copies a list of extensions whose keys the principal has just changed, with a new declaration of
 * theirs, and sets the header's mark. -E2BIG if the header has no room for another owner, and
 * -EMSGSIZE if the list has none.
 */
MUST_CHECK int declaration_renew(const struct keyring *keyring, struct header *header,
                                 const char *principal, struct span list, struct writer *out);

/* VERDICT_SEAL_LOST unless the list has just the keys that the marked declarations call for. */
MUST_CHECK int declarations_match(const struct header *header, struct span list);
/*
 * VERDICT_SEAL_LOST unless each declaration whose mark is not among the known ones is its owner's
 * work. VERDICT_SEALED if one says nothing to this ring's slot.
 */
MUST_CHECK int declarations_authenticate(const struct keyring *keyring, const struct header *header,
                                         struct span list, const struct seal_marks *known);

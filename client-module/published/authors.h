/* Who lies behind the four bytes that a published ledger has of an author. */
#pragma once

#include "keymgmt/keyring.h"

/* The name of their first slot, present or former. For anyone else, eight hexadecimal digits. */
void author_name(const struct keyring *keyring, uint32_t author, char out[256]);
/* The reverse, for any slot of theirs. -ENOENT if there has been none of that name. */
MUST_CHECK int author_by_name(const struct keyring *keyring, const char *name, uint32_t *out);

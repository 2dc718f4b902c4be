/* The recovery key as people copy it: 160 random bits and a checksum, in hexadecimal. */
#pragma once

#include "keymgmt/credential.h"

/* The text is not terminated. */
MUST_CHECK int recovery_format(const struct secret *key, struct secret **text);

/* Whether the text is meant as a recovery key, even if mistyped. */
bool recovery_resembles(struct span text);
/* Ignores case, spaces and dashes. -EBADMSG if the length or the checksum is wrong. */
MUST_CHECK int recovery_parse(struct span text, struct secret **key);

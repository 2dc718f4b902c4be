/*
 * Tells which kind of credential a text is: a passphrase, a recovery key, or age identities, one to
 * a line. *out must start zeroed, and needs credential_clear even after a failure.
 */
#pragma once

#include "keymgmt/credential.h"

enum {
    CREDENTIAL_BYTES_MAX = 8192 /* leaves a passphrase room for UTF-16 and line ends */
};

/*
 * From what a file holds or a person typed, in UTF-8 or UTF-16. It may change the input, which
 * origin names in messages. With is_identity nothing else will do.
 */
MUST_CHECK int credential_decode(struct secret *input, const char *origin, bool is_identity,
                                 struct credential *out, struct fault *fault);
/* From the text of a credential that another process has decoded. */
MUST_CHECK int credential_parse(struct span text, struct credential *out, struct fault *fault);

/* For an input of over CREDENTIAL_BYTES_MAX. */
MUST_CHECK int credential_refuse_length(const char *origin, struct fault *fault);

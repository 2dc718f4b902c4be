/* Joining a realm that a site already has, with keys from its KDC. Paths must be absolute. */
#pragma once

#include "server/folder.h"

/* Fills kdc/ in place of realm_create. The realm is that of the keytab's first nfs/ principal. */
MUST_CHECK int site_join(const char *keytab, struct fault *fault);

/* Replaces the keys in kdc/ with others of the same realm. A keytab that is unfit changes nothing.
 */
MUST_CHECK int site_replace_keys(const char *keytab, struct fault *fault);
/* Fails if the policy service has one of Ganesha's keys. Call it after policy_prepare. */
MUST_CHECK int site_check_keys(struct fault *fault);

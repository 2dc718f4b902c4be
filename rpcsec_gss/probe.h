/* Questions to Kerberos that only a diagnosis needs. These block. */
#pragma once

#include "rpcsec_gss/credentials.h"

#include <stdint.h>

/*
 * Finds how far the KDC's clock is ahead of ours, with no key. The answer is not authenticated.
 * It asks the profile's KDC on host. With no profile, it asks that of the ticket's realm, or else
 * of the default realm.
 */
MUST_CHECK int probe_kdc_clock(const struct profile *profile, const char *host, int64_t *ahead_s,
                               struct fault *fault);

/* Gets a ticket for the service, and does not use it. */
MUST_CHECK int probe_ticket(struct credentials *credentials, struct fault *fault);

/* The Kerberos identity of an initiator. Thread-safe; any number of connections may share one. */
#pragma once

#include "common/cleanup.h"
#include "common/fault.h"

struct profile; /* rpcsec_gss/profile.h */
struct credentials;

/*
 * With a profile, tickets come from its keytab and from the KDC on host, are renewed as needed, and
 * never reach a disk. Without one, they come from the default cache, for the service nfs@host.
 * The profile must outlive the credentials. The KDC is not asked until a connection needs it.
 */
MUST_CHECK int credentials_new(const struct profile *profile, const char *host,
                               struct credentials **out, struct fault *fault);
/* The same, but if the default cache has no ticket, it waits for one of this principal, unless
 * NULL. */
MUST_CHECK int credentials_new_as(const char *principal, const struct profile *profile,
                                  const char *host, struct credentials **out, struct fault *fault);
/* The same for another service than "nfs" on that server. */
MUST_CHECK int credentials_new_for(const char *service, const struct profile *profile,
                                   const char *host, struct credentials **out, struct fault *fault);
void credentials_free(struct credentials *credentials);
DEFINE_AUTO(struct credentials, credentials_free)

/* Gets a new ticket now if one is due. Fails if the KDC does, even while the old one is good. */
MUST_CHECK int credentials_refresh(struct credentials *credentials, struct fault *fault);

/* As "name@REALM". */
const char *credentials_principal(const struct credentials *credentials);
/* The name of the cache that tickets from kinit must go to. Empty with a profile. */
const char *credentials_cache(const struct credentials *credentials);

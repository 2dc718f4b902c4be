/* The users of the server, from the copy of its table that lies in the service's folder. */
#pragma once

#include "policy/daemon/service.h"

/* The first may wait for the system's directory of accounts. The second is for those it passed. */
bool users_has(const char *principal);
bool users_still_has(const char *principal);

/* Gives the principal of a user. A name without a realm is in the caller's. */
MUST_CHECK int users_resolve(const struct call *call, const char *name, char out[256]);

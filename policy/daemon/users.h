/* The users of the server, from the copy of its table that lies in the service's folder. */
#pragma once

#include "policy/daemon/service.h"

bool users_has(const char *principal);

/* Gives the principal of a user who exists. A name without a realm is in the caller's. */
MUST_CHECK int users_resolve(const struct call *call, const char *name, char out[256]);

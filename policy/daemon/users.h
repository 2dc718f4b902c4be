/* The users of the server, from the copy of its table that lies in the service's folder. */
#pragma once

#include "policy/daemon/service.h"

/*
 * The guard waits while the service does. So from one call of this to the next, the system's
 * directory of accounts gets a second in all, and after that its last answers stand.
 */
void users_begin_turn(void);

/* The first may wait for that directory. The second is for those whom it passed. */
bool users_has(const char *principal);
bool users_still_has(const char *principal);
/* Like the second, for struct acceptor_host. */
int64_t users_first_login(const char *principal);

/* The name that the call's volume has for a user. */
const char *users_former_name(const struct call *call, const char *principal);
/* The reverse, by one volume's admissions. */
const char *users_present_name(const struct admissions *admissions, const char *principal);

/* Gives the principal of a user, as the call's volume has it. A name without a realm is in the
 * caller's. */
MUST_CHECK int users_resolve(const struct call *call, const char *name, char out[256]);

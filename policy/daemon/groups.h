/* Groups of users. None is ever deleted, so nobody can take over a name that ACLs still use. */
#pragma once

#include "policy/daemon/service.h"

MUST_CHECK int group_create(struct call *call);
MUST_CHECK int group_add(struct call *call);
MUST_CHECK int group_remove(struct call *call);
MUST_CHECK int group_show(struct call *call);

/* Gives the principal of a user, or "@name" for a group. Either must exist. */
MUST_CHECK int group_resolve(const struct call *call, const char *who, char out[256]);
/* 1 if `who`, as group_resolve gave it, is the principal or has it as a member. */
MUST_CHECK int group_includes(struct database *database, const char *who, const char *principal);

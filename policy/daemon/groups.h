/* Groups of users. None is ever deleted, so nobody can take over a name that ACLs still use. */
#pragma once

#include "policy/daemon/service.h"

MUST_CHECK int group_create(struct call *call);
MUST_CHECK int group_add(struct call *call);
MUST_CHECK int group_remove(struct call *call);
MUST_CHECK int group_show(struct call *call);

/* Gives the principal of a user, or "@name" for a group. Either must exist. */
MUST_CHECK int group_resolve(const struct call *call, const char *who, char out[256]);
/* One person, or a group. Rules go by the volume's names, and groups by the server's. */
struct person {
    const char *principal;
    const char *present;
};

/* 1 if `who`, as group_resolve gave it, is the person or has them as a member. */
MUST_CHECK int group_includes(struct database *database, const char *who, struct person person);

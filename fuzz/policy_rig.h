/* A policy service with its database in memory, and its other files in a folder under TMPDIR. */
#pragma once

#include "policy/daemon/service.h"

/* Once, with the table of users. */
void rig_start(const char *users);

/* Gives a service with no rules, whose folder is the current one until it is left. */
struct policy_service rig_enter(void);
void rig_leave(struct policy_service *service);

/* Runs the service's own loop over a socket pair, on which a user sends these bytes. */
struct span rig_converse(struct policy_service *service, struct span sent);

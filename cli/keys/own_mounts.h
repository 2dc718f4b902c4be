/* Hands a new key to the caller's mounts on this machine, so that they outlast the old one. */
#pragma once

#include "cli/keys/session.h"
#include "common/json.h"

/* Gives those of the session's volume and principal that are unlocked now. */
json_t *own_mounts_find(const struct session *session);
/* One that does not take it stops later, as those on other machines do. The list may be NULL. */
void own_mounts_renew(const json_t *mounts, const struct secret *key);

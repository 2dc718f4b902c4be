/* What rtnfs acl does about sealed ranges. A request is one for the policy service. */
#pragma once

#include "client-module/daemon/control.h"

/*
 * Has the policy service make a change, and then makes the sealed ranges that it concerns follow.
 * If they could not, it changes nothing. With seal, a "set" seals all its blocks.
 */
MUST_CHECK int acl_change(const struct mount_entry *mount, json_t *request, bool seal,
                          json_t **reply, struct fault *fault);

/* Gives an object whose "items" are the file's sealed ranges, unless they are "hidden". */
MUST_CHECK int acl_list_sealed(const struct mount_entry *mount, const json_t *request,
                               json_t **reply, struct fault *fault);

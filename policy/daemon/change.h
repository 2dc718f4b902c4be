/* The requests that change a file's rules. Each is all or nothing. */
#pragma once

#include "policy/daemon/service.h"

MUST_CHECK int change_set(struct call *call);
MUST_CHECK int change_grant(struct call *call);
MUST_CHECK int change_revoke(struct call *call);
MUST_CHECK int change_clear(struct call *call);
MUST_CHECK int change_give(struct call *call);
MUST_CHECK int change_accept(struct call *call);

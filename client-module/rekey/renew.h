/* Moving one object off the older key epochs. */
#pragma once

#include "client-module/rekey/rekey.h"
#include "client-module/volume/object.h"

/* Returns 1 if that is done, or 0 once it has reported the blocks that it must leave. */
MUST_CHECK int renew_object(const struct rekey *rekey, struct object *object, const char *path);

/* Moving one object off the older key epochs. */
#pragma once

#include "client-module/volume/objects.h"
#include "tools/rekey/rekey.h"

/* Returns 1 if it has done that; 0 if there was no need, or once it has reported what it leaves. */
MUST_CHECK int renew_object(const struct rekey *rekey, struct object *object, const char *path);

/* Settings that rtnfs makes for its libraries, and that the user's own commands must not inherit.
 */
#pragma once

#include "common/cleanup.h"

/* Call it before there are threads. */
MUST_CHECK int environment_override(const char *name, const char *value);
/* As it was before any override. */
char **environment_original(void);

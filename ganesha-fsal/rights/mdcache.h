/*
 * MDCACHE decides access from the mode that it has cached, and never asks the FSAL below. A wider
 * mode for editors or for files with rules would be cached too. So its test_access method is
 * wrapped, and reaches this FSAL's handle through getxattrs, which MDCACHE does pass down.
 */
#pragma once

#include "ganesha-fsal/request.h"

/* Cheap to repeat. op_ctx must be a client's. */
void mdcache_wrap_access(void);
/* For a getxattrs that comes while the request has an inquiry. */
void mdcache_answer(struct handle *object, struct request *request);

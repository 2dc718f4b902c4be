/* Between Ganesha's statuses and the negative errnos that FSAL_RTP uses inside. */
#pragma once

#include "common/cleanup.h"
#include "ganesha-fsal/compat.h"

/* A stored header is not the expected one. Clients see NFS4ERR_BAD_RANGE. */
#define ECONFLICT EBADE

fsal_status_t status_of(int result);
MUST_CHECK int result_of(fsal_status_t status);

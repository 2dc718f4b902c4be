/* The usage and quotas of an open server's volumes, whether it is running, stopped or crashed. */
#pragma once

#include "server/folder.h"
#include "server/manage.h"

/* Sorted by name, and each has a count. Needs volume_list_clear even after a failure. */
MUST_CHECK int volumes_read(const struct folder *folder, bool recount, struct volume_list *out,
                            struct fault *fault);

/* With NULL the volume has the server's default. It is in force on return. */
MUST_CHECK int volumes_set_quota(const char *name, const int64_t *quota, struct fault *fault);

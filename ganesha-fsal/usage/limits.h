/* What an export allows (docs/reference/quotas.md). server.conf and the FSAL block both set it. */
#pragma once

#include "format/charge.h"

enum {
    VOLUMES_PER_USER_DEFAULT = 10000,
    OPENS_PER_USER_DEFAULT = 100000,
    LOCKS_PER_USER_DEFAULT = 100000,
    PER_USER_MAX = 1000000000,
};

struct limits {
    int64_t quota; /* of a volume that has none of its own */
    uint32_t volumes_per_user;
    uint32_t opens_per_user;
    uint32_t locks_per_user;
};

#define LIMITS_DEFAULT                                                                             \
    {                                                                                              \
        QUOTA_NONE, VOLUMES_PER_USER_DEFAULT, OPENS_PER_USER_DEFAULT, LOCKS_PER_USER_DEFAULT       \
    }

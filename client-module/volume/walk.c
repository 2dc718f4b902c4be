#include "client-module/volume/walk.h"

#include "common/pool.h"

enum {
    THREADS_MAX = 32
};

struct walk {
    struct pool *pool;
};

int walk_new(struct walk **out)
{
    AUTO_FREE struct walk *walk = calloc(1, sizeof *walk);

    if (!walk)
        return -ENOMEM;
    TRY(pool_new(THREADS_MAX, &walk->pool));
    *out = TAKE(walk);
    return 0;
}

void walk_free(struct walk *walk)
{
    pool_free(walk->pool);
    free(walk);
}

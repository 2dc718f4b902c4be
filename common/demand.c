#include "common/demand.h"

static _Thread_local struct demand current;

struct demand demand_now(void)
{
    return current;
}

struct demand demand_set(struct demand wanted)
{
    const struct demand before = current;

    current = wanted;
    return before;
}

void demand_restore(const struct demand *before)
{
    current = *before;
}

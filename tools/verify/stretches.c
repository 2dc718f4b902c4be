#include "tools/verify/stretches.h"

#include <stdbool.h>
#include <sys/param.h>

static bool join_last(struct stretches *list, struct stretch next)
{
    struct stretch *last = list->count ? &list->all[list->count - 1] : NULL;

    if (!last || next.first < last->first || next.first > last->end)
        return false;
    last->end = MAX(last->end, next.end);
    return true;
}

int stretches_add(struct stretches *list, uint64_t first, uint64_t end)
{
    if (join_last(list, (struct stretch){first, end}))
        return 0;
    if (list->count == list->capacity) {
        struct stretch *more = reallocarray(list->all, 2 * list->capacity + 4, sizeof *more);

        if (!more)
            return -ENOMEM;
        *list = (struct stretches){more, list->count, 2 * list->capacity + 4};
    }
    list->all[list->count++] = (struct stretch){first, end};
    return 0;
}

static int by_start(const void *a, const void *b)
{
    const struct stretch *pair[] = {a, b};

    return pair[0]->first < pair[1]->first ? -1 : pair[0]->first > pair[1]->first;
}

void stretches_tidy(struct stretches *list)
{
    size_t count = list->count;

    if (count)
        qsort(list->all, count, sizeof *list->all, by_start);
    list->count = 0;
    for (size_t i = 0; i < count; i++)
        if (!join_last(list, list->all[i]))
            list->all[list->count++] = list->all[i];
}

void stretches_clear(struct stretches *list)
{
    free(list->all);
    *list = (struct stretches){0};
}

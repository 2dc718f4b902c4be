#include "tools/verify/item.h"

#include <string.h>

struct item *item_new(struct item *parent, const char *name)
{
    size_t size = strlen(name) + 1;
    struct item *item = calloc(1, sizeof *item + size);

    if (!item)
        return NULL;
    item->parent = parent;
    item->references = 1;
    memcpy(item->name, name, size);
    if (parent)
        parent->references++;
    return item;
}

void item_free(struct store *store, struct item *item)
{
    if (item->object)
        store->ops->release(store, item->object);
    store_listing_clear(&item->listing);
    stretches_clear(&item->denied);
    stretches_clear(&item->sealed);
    free(item);
}

char *item_path(const struct item *item)
{
    size_t length = 0;
    char *path;

    if (!item->parent)
        return strdup("/");
    for (const struct item *part = item; part->parent; part = part->parent)
        length += 1 + strlen(part->name);
    path = calloc(1, length + 1);
    for (const struct item *part = item; path && part->parent; part = part->parent) {
        size_t size = strlen(part->name);

        length -= 1 + size;
        path[length] = '/';
        memcpy(path + length + 1, part->name, size);
    }
    return path;
}

#include "tools/walker/store_node.h"

#include <assert.h>
#include <sys/param.h>

static_assert((int)STORE_ID_BYTES == WALKER_ID_BYTES, "a node is entered with its object's id");

struct walker_node *store_node_root(struct walker *walker, struct store *store)
{
    struct store_node *root = (struct store_node *)walker_root(walker, "");

    if (!root)
        return NULL;
    root->store = store;
    root->attr.stat.st_mode = S_IFDIR;
    root->object = store->root;
    store->ops->hold(store, root->object);
    return &root->base;
}

int store_node_next(struct store_node *directory, size_t preload_entries,
                    struct walker_node **child)
{
    struct store_listing *listing = &directory->listing;
    struct store *store = directory->store;

    if (directory->taken == listing->count && !listing->at_end) {
        const uint64_t cookie = listing->count ? listing->entries[listing->count - 1].cookie : 0;

        store_listing_clear(listing);
        directory->taken = 0;
        TRY(store->ops->list(store, directory->object, cookie, listing));
    }
    if (directory->taken == listing->count) {
        store_listing_clear(listing); /* the node lasts as long as any below it */
        return 0;
    }
    const struct store_entry *entry = &listing->entries[directory->taken];

    if (directory->taken % preload_entries == 0)
        store->ops->preload(store, directory->object, entry,
                            MIN(listing->count - directory->taken, preload_entries));
    directory->taken++;
    struct store_node *made = (struct store_node *)walker_child(&directory->base, entry->name);

    if (!made)
        return -ENOMEM;
    made->store = store;
    made->listed_type = entry->type;
    *child = &made->base;
    return 0;
}

int store_node_look_up(struct store_node *child, enum store_age age)
{
    const struct store_node *directory = (struct store_node *)child->base.parent;
    struct store_found found;

    TRY(child->store->ops->lookup(child->store, directory->object, child->base.name, age, &found));
    child->object = found.object;
    child->attr = found.attr;
    return 0;
}

void store_node_clear(void *context, struct walker_node *node)
{
    struct store_node *own = (struct store_node *)node;

    (void)context;
    if (own->object)
        own->store->ops->release(own->store, own->object);
    store_listing_clear(&own->listing);
}

#include "tools/walker/each_object.h"

#include "client-module/volume/volume.h"
#include "common/clock.h"
#include "tools/walker/store_node.h"

#include <string.h>

enum {
    CACHE_BYTES = 64 << 20
};

/* Keeps going past what concerns one path alone. A failed call could hide what has gone back. */
static int tolerate(struct each_object *each, struct walker_node *node, int result)
{
    if (result >= 0)
        return 0;
    node->abandoned = true;
    if (result == STORE_DAMAGED || result == -EACCES || result == -EPERM) {
        each->skipped++;
        return 0;
    }
    return result == -ENOENT || result == -ESTALE ? 0 : result;
}

static int show(struct each_object *each, struct walker_node *node)
{
    const struct store_node *own = (struct store_node *)node;
    int result = S_ISDIR(own->attr.stat.st_mode) ? walker_enter(node, own->object->id) : 0;

    if (result < 0)
        return result == -ELOOP ? 0 : result;
    AUTO_FREE char *path = walker_path(node);

    result = path ? each->visit(each->context, path, own->object) : -ENOMEM;
    if (result > 0)
        walker_stop(node->walker);
    return result;
}

static int next(void *each, struct walker_node *node, struct walker_node **child)
{
    return tolerate(each, node, store_node_next((struct store_node *)node, SIZE_MAX, child));
}

static int visit(void *each, struct walker_node *node)
{
    const int result = store_node_look_up((struct store_node *)node, STORE_AGE_RECENT);

    return tolerate(each, node, result < 0 ? result : show(each, node));
}

static int walk(struct each_object *each, struct store *store)
{
    static const struct walker_ops ops = {sizeof(struct store_node), next, visit,
                                          .clear = store_node_clear};
    /* Breadth first, so that what is preloaded is looked up while it is still recent. */
    SCOPED(walker_close)
    struct walker walker = WALKER(.ops = &ops, each, .breadth_first = true, .enters_once = true);
    AUTO(walker_release) struct walker_node *root = store_node_root(&walker, store);

    TRY(root ? show(each, root) : -ENOMEM);
    return walker_run(&walker);
}

int each_object_run(struct each_object *each, struct fault *fault)
{
    const struct store_settings settings = {.actimeo_ns = 60 * NS_PER_S,
                                            .cache_bytes = CACHE_BYTES};
    struct store *store;

    TRY(volume_open(each->client, each->volume_name, each->keyring, NULL, &settings, &store,
                    fault));
    const int result = walk(each, store);

    store->ops->free(store);
    if (result == -ETIMEDOUT)
        return FAIL(fault, FAULT_UNREACHABLE,
                    "the server stopped answering; check the network and try again");
    if (result < 0 && fault->kind == FAULT_NONE)
        return FAIL(fault, FAULT_OTHER, "cannot go through the volume: %s; see the server's log",
                    strerror(-result));
    return result;
}

#include "tools/decrypt/moved.h"

#include "tools/decrypt/stored_copy.h"

#include <sys/xattr.h>

struct way {
    struct walker_node node; /* held while it is in the table */
    struct dir_names names;
    int64_t id;
    UT_hash_handle hh;
};

int moved_find_live(struct copy_node directory, const char *name, struct copy_node *out,
                    int64_t *born)
{
    SCOPED(copy_node_close) struct copy_node node = COPY_NODE_CLOSED;
    uint8_t value[PAST_NOTE_BYTES];

    TRY(copy_live_tree.find(&copy_live_tree, directory, name, &node));
    const ssize_t size = fgetxattr(node.fd, "user." KEY_PAST, value, sizeof value);

    if (size < 0 && errno != ENODATA && errno != ERANGE && errno != ENOTSUP)
        return -errno;
    const struct past_note note = past_note_decode(span_of(value, size < 0 ? 0 : size));

    *out = (struct copy_node){node.fd, node.is_directory, note.id};
    *born = note.born;
    node = COPY_NODE_CLOSED;
    return 0;
}

static struct way *way_to(const struct moved *moved, int64_t id)
{
    struct way *way;

    HASH_FIND(hh, moved->by_id, &id, sizeof id, way);
    return way;
}

static int enter(struct moved *moved, struct way *way, int directory)
{
    TRY(dir_names_read(directory, &way->names));
    TRY(descent_enter(&moved->descent, directory));
    return walker_enter(&way->node, NULL);
}

static int note_way(struct moved *moved, struct way *way)
{
    SCOPED(copy_node_close) struct copy_node found = COPY_NODE_CLOSED;

    TRY(moved_find_live((struct copy_node){.fd = descent_fd(&moved->descent)}, way->node.name,
                        &found, &(int64_t){0}));
    if (found.id && !way_to(moved, found.id)) {
        way->id = found.id;
        HASH_ADD(hh, moved->by_id, id, sizeof way->id, way);
        if (!way->hh.tbl)
            return -ENOMEM;
        walker_hold(&way->node);
    }
    return found.is_directory ? enter(moved, way, found.fd) : 0;
}

static int visit(void *context, struct walker_node *node)
{
    struct moved *moved = context;
    const int result = note_way(moved, (struct way *)node);

    if (result < 0 && !is_damage(result))
        moved->absence = result;
    return is_own_failure(result) ? result : 0;
}

static int next(void *context, struct walker_node *node, struct walker_node **child)
{
    (void)context;
    for (const char *name; (name = dir_names_next(&((struct way *)node)->names));)
        if (is_stored_name(name))
            return (*child = walker_child(node, name)) ? 0 : -ENOMEM;
    return 0;
}

static void clear(void *context, struct walker_node *node)
{
    (void)context;
    dir_names_clear(&((struct way *)node)->names);
}

static int leave(void *context, struct walker_node *node)
{
    clear(context, node);
    return descent_leave(&((struct moved *)context)->descent);
}

static void walk(struct moved *moved)
{
    static const struct walker_ops ops = {sizeof(struct way), next, visit, leave, clear};

    moved->walker = (struct walker)WALKER(.ops = &ops, moved);
    moved->absence = -ENOENT;
    AUTO(walker_release) struct walker_node *top = walker_root(&moved->walker, "");
    const int result =
        top ? enter(moved, (struct way *)top, moved->root) ?: walker_run(&moved->walker) : -ENOMEM;

    moved->absence = result ?: moved->absence;
    walker_close(&moved->walker);
    descent_close(&moved->descent);
}

/* Name by name, since the path may be of any length. */
static int follow(int root, const struct way *way, struct copy_node *at)
{
    AUTO_FREE char *path = walker_path(&way->node);

    if (!path)
        return -ENOMEM;
    TRY(at->fd = directory_open_at(root, "."));
    for (char *rest = path + 1, *name; (name = strsep(&rest, "/"));) {
        SCOPED(copy_node_close) struct copy_node above = *at;

        *at = COPY_NODE_CLOSED;
        TRY(copy_live_tree.find(&copy_live_tree, above, name, at));
    }
    return 0;
}

struct copy_node moved_find(struct moved *moved, int64_t id)
{
    struct copy_node node = COPY_NODE_CLOSED;

    if (!moved->absence)
        walk(moved);
    const struct way *way = way_to(moved, id);
    const int result = way ? follow(moved->root, way, &node) : moved->absence;

    return (struct copy_node){result ?: node.fd, node.is_directory, id};
}

void moved_close(struct moved *moved)
{
    struct way *way = moved->by_id;

    HASH_CLEAR(hh, moved->by_id);
    for (struct way *following; way; way = following) {
        following = way->hh.next;
        walker_release(&way->node);
    }
}

#include "cli/sandbox/changes.h"

#include "cli/sandbox/compare.h"
#include "common/descent.h"
#include "tools/walker/walker.h"

#include <fcntl.h>
#include <string.h>

struct search {
    const struct overlay *overlay;
    struct descent places[LAYERS];
    struct change_list *found;
};

/*
 * A directory that the upper layer merely adds to is searched by that layer's names. Any other is
 * searched by the names that it has now, and then by those that only the snapshot has.
 */
struct node {
    struct walker_node node;
    bool is_in[LAYERS];
    struct dir_names names;
    struct dir_names old_names;
};

static int note(struct search *search, const struct walker_node *node, enum change_kind kind,
                const struct compared *entry)
{
    struct change_list *list = search->found;

    if (list->count == list->capacity) {
        const size_t capacity = 2 * list->capacity + 64;
        struct change *items = reallocarray(list->items, capacity, sizeof *items);

        if (!items)
            return -ENOMEM;
        list->items = items;
        list->capacity = capacity;
    }
    char *path = walker_path(node);

    if (!path)
        return -ENOMEM;
    list->items[list->count++] = (struct change){path, kind, S_ISDIR(entry->status.st_mode)};
    return 0;
}

/* The mode is zero if there is no such entry. */
static int look_at(int directory, const char *name, struct compared *out)
{
    *out = (struct compared){.directory = directory, .name = name};
    if (directory >= 0 && fstatat(directory, name, &out->status, AT_SYMLINK_NOFOLLOW) &&
        errno != ENOENT && errno != EACCES)
        return -errno;
    return 0;
}

static int look_in(const struct search *search, const struct node *parent, enum layer layer,
                   const char *name, struct compared *out)
{
    return look_at(parent->is_in[layer] ? descent_fd(&search->places[layer]) : -1, name, out);
}

static int judge(struct search *search, const struct walker_node *node, const struct compared *old,
                 const struct compared *new)
{
    const mode_t was = old->status.st_mode;
    const mode_t is = new->status.st_mode;

    if (!was || !is || S_ISDIR(was) != S_ISDIR(is)) {
        TRY(was ? note(search, node, CHANGE_REMOVED, old) : 0);
        return is ? note(search, node, CHANGE_ADDED, new) : 0;
    }
    int differs = compare_contents(old, new);

    if (differs)
        return differs < 0 ? differs : note(search, node, CHANGE_MODIFIED, new);
    differs = compare_attributes(old, new);
    return differs <= 0 ? differs : note(search, node, CHANGE_ATTRIBUTES, new);
}

/* A directory that may not be read counts as empty. */
static int go_into(struct search *search, struct node *node, enum layer layer,
                   const struct compared *entry)
{
    if (!S_ISDIR(entry->status.st_mode))
        return 0;
    AUTO_CLOSE int fd = directory_open_at(entry->directory, entry->name);

    if (fd >= 0 && layer == LAYER_UPPER && overlay_hides_snapshot(search->overlay, fd))
        return 0;
    const int result = fd < 0 ? fd : descent_enter(&search->places[layer], fd);

    node->is_in[layer] = result == 0;
    return result == -EACCES ? 0 : result;
}

static int read_names(const struct search *search, const struct node *node, enum layer layer,
                      struct dir_names *out)
{
    return node->is_in[layer] ? dir_names_read(descent_fd(&search->places[layer]), out) : 0;
}

static int enter(struct search *search, struct node *node, const struct compared entries[LAYERS])
{
    TRY(go_into(search, node, LAYER_SNAPSHOT, &entries[LAYER_SNAPSHOT]));
    TRY(go_into(search, node, LAYER_MERGED, &entries[LAYER_MERGED]));
    if (!node->is_in[LAYER_SNAPSHOT] && !node->is_in[LAYER_MERGED])
        return 0;
    TRY(go_into(search, node, LAYER_UPPER, &entries[LAYER_UPPER]));
    if (node->is_in[LAYER_UPPER]) {
        TRY(read_names(search, node, LAYER_UPPER, &node->names));
    } else {
        TRY(read_names(search, node, LAYER_MERGED, &node->names));
        TRY(read_names(search, node, LAYER_SNAPSHOT, &node->old_names));
    }
    return walker_enter(&node->node, NULL);
}

static int next(void *context, struct walker_node *parent, struct walker_node **child)
{
    struct node *node = (struct node *)parent;
    const char *name = dir_names_next(&node->names);

    while (!name) {
        const char *old = dir_names_next(&node->old_names);
        struct compared now;

        if (!old)
            return 0;
        TRY(look_in(context, node, LAYER_MERGED, old, &now));
        name = now.status.st_mode ? NULL : old;
    }
    *child = walker_child(parent, name);
    return *child ? 0 : -ENOMEM;
}

static int visit(void *context, struct walker_node *node)
{
    struct compared entries[LAYERS];

    for (enum layer layer = 0; layer < LAYERS; layer++)
        TRY(look_in(context, (struct node *)node->parent, layer, node->name, &entries[layer]));
    TRY(judge(context, node, &entries[LAYER_SNAPSHOT], &entries[LAYER_MERGED]));
    return enter(context, (struct node *)node, entries);
}

static int leave(void *context, struct walker_node *node)
{
    struct search *search = context;

    for (enum layer layer = 0; layer < LAYERS; layer++)
        TRY(((struct node *)node)->is_in[layer] ? descent_leave(&search->places[layer]) : 0);
    return 0;
}

static void clear(void *context, struct walker_node *node)
{
    (void)context;
    dir_names_clear(&((struct node *)node)->names);
    dir_names_clear(&((struct node *)node)->old_names);
}

static int search_all(struct search *search)
{
    static const struct walker_ops ops = {sizeof(struct node), next, visit, leave, clear};
    SCOPED(walker_close) struct walker walker = WALKER(.ops = &ops, .context = search);
    AUTO(walker_release) struct walker_node *root = walker_root(&walker, "");
    struct compared entries[LAYERS];
    struct compared first;

    if (!root)
        return -ENOMEM;
    for (enum layer layer = 0; layer < LAYERS; layer++)
        TRY(look_at(search->overlay->roots[layer], ".", &entries[layer]));
    TRY(look_at(search->overlay->first_root, ".", &first));
    TRY(judge(search, root, &first, &entries[LAYER_MERGED]));
    TRY(enter(search, (struct node *)root, entries));
    return walker_run(&walker);
}

static int compare_changes(const void *left, const void *right)
{
    const struct change *a = left;
    const struct change *b = right;

    return strcmp(a->path, b->path) ?: (int)a->kind - (int)b->kind;
}

int changes_find(const struct overlay *overlay, struct change_list *out)
{
    struct search search = {.overlay = overlay, .found = out};
    const int result = search_all(&search);

    for (enum layer layer = 0; layer < LAYERS; layer++)
        descent_close(&search.places[layer]);
    if (out->count)
        qsort(out->items, out->count, sizeof *out->items, compare_changes);
    return result;
}

void change_list_clear(struct change_list *list)
{
    for (size_t i = 0; i < list->count; i++)
        free(list->items[i].path);
    free(list->items);
    *list = (struct change_list){0};
}

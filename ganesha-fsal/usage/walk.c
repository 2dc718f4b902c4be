#include "ganesha-fsal/usage/walk.h"

#include "format/stage.h"
#include "ganesha-fsal/below_xattr.h"
#include "ganesha-fsal/snapshot/catalog.h"
#include "ganesha-fsal/usage/census.h"

#include <utlist.h>

struct pending {
    struct handle *directory;
    struct pending *next;
};

struct walk {
    below_visitor *visit;
    void *argument;
    struct pending *pending;
};

static void push(struct walk *walk, struct handle *directory)
{
    struct pending *pending = gsh_malloc(sizeof *pending);

    pending->directory = handle_hold(directory);
    LL_PREPEND(walk->pending, pending);
}

static struct handle *pop(struct walk *walk)
{
    AUTO_FREE struct pending *pending = walk->pending;

    if (!pending)
        return NULL;
    walk->pending = pending->next;
    return pending->directory;
}

static int meet(struct handle *directory, const char *name, struct handle *entry, void *argument)
{
    struct walk *walk = argument;

    if (export_current()->is_ending)
        return -ECANCELED;
    if (strcmp(name, PUBLISHED_NAME) == 0 || strcmp(name, HISTORY_NAME) == 0)
        return 0;
    if (handle_is_directory(entry))
        push(walk, entry);
    return walk->visit(directory, name, entry, walk->argument);
}

int walk_volume(struct handle *top, below_visitor *visit, void *argument)
{
    struct walk walk = {visit, argument, NULL};
    int damaged = 0;
    int result = 0;
    AS_SERVER;

    push(&walk, top);
    for (struct handle *directory; (directory = pop(&walk)); handle_release(directory)) {
        if (result == 0)
            result = below_list(directory, meet, &walk);
        /* A bad sector must not stop every update of its volume. */
        if (result == -EIO || result == -ESTALE || result == -ENOENT) {
            damaged++;
            result = 0;
        }
    }
    return result ?: damaged;
}

int walk_charge_of(struct handle *body, struct facts *facts, int64_t *bytes)
{
    struct xattr_value header, note;
    const int result = below_xattr_get(body, KEY_HEADER, &header);
    const int noted = below_xattr_get(body, KEY_DIR_SIZE, &note);

    TRY(below_facts(body, facts));
    *bytes = charge_of_stored(span_of(header.bytes, result < 0 ? 0 : header.size), facts->size,
                              dir_size_decode(span_of(note.bytes, noted < 0 ? 0 : note.size)));
    return 0;
}

static int count_entry(struct handle *directory, const char *name, struct handle *entry,
                       void *census)
{
    struct facts facts;
    int64_t bytes;

    (void)directory;
    if (handle_is_directory(entry))
        census_add_directory(census);
    if (entry->base.type != REGULAR_FILE || strcmp(name, VOLUME_RECORD_NAME) == 0)
        return 0;
    TRY(walk_charge_of(entry, &facts, &bytes));
    return census_add_file(census, entry->base.fileid, facts.links, bytes);
}

int walk_count(struct handle *top, struct charge *out)
{
    SCOPED(census_clear) struct census census = {0};

    census_add_directory(&census);
    const int result = walk_volume(top, count_entry, &census);

    *out = census.sum;
    return result;
}

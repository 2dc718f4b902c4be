#include "ganesha-fsal/reserved.h"

#include "format/published.h"
#include "ganesha-fsal/below_xattr.h"
#include "ganesha-fsal/snapshot/catalog.h"

bool reserved_is_name(const char *name)
{
    return strcmp(name, DIRECTORY_BODY_NAME) == 0 || strcmp(name, VOLUME_RECORD_NAME) == 0 ||
           reserved_is_hidden(name);
}

bool reserved_is_hidden(const char *name)
{
    return strcmp(name, PARKED_BODY_NAME) == 0 || strcmp(name, TEMP_DIR_NAME) == 0;
}

const char *reserved_mark_for(const char *name)
{
    if (published_is_name(name))
        return PUBLISHED_NAME;
    return reserved_is_name(name) || strcmp(name, HISTORY_NAME) == 0 ? name : NULL;
}

int reserved_mark(struct handle *directory, const char *name, struct handle *file)
{
    struct wire_handle wire;
    struct xattr_value mark;

    TRY(below_wire(directory, &wire));
    if (below_xattr_get(file, name, &mark) == 0 &&
        span_equal(span_of(mark.bytes, mark.size), wire_span(&wire)))
        return 0;
    return below_xattr_set(file, name, wire_span(&wire), SETXATTR4_EITHER);
}

int reserved_check(struct handle *file, const char *name)
{
    struct xattr_value mark;

    return below_xattr_get(file, name, &mark);
}

int reserved_marked_directory(struct handle *file, const char *name, struct handle **out)
{
    struct xattr_value mark;
    int result = below_xattr_get(file, name, &mark);

    *out = NULL;
    if (result < 0)
        return result == -ENODATA ? 0 : result;
    return below_find(span_of(mark.bytes, mark.size), out);
}

int reserved_check_volume(struct handle *directory)
{
    AUTO(handle_release) struct handle *parent = NULL;

    if (!handle_is_directory(directory) || !directory->volume)
        return -EINVAL;
    TRY(below_lookup(directory, "..", NULL, &parent));
    return handle_is_export_root(parent) ? 0 : -EINVAL;
}

static int find_directory_body(struct handle *directory, struct handle **out)
{
    SCOPED(lock_set_release) struct lock_set lock = {0};
    struct facts facts;

    lock_set_share(&lock, handle_key(directory));
    int result = below_lookup(directory, DIRECTORY_BODY_NAME, NULL, out);
    if (result != -ENOENT)
        return result;
    /* A directory that has just been removed must not look damaged. */
    TRY(below_facts(directory, &facts));
    return facts.links ? -ENODATA : -ESTALE;
}

int reserved_body_of(struct handle *object, struct handle **out)
{
    AUTO(handle_release) struct handle *body = NULL;

    if (handle_is_directory(object))
        TRY(find_directory_body(object, &body));
    else
        body = handle_hold(object);
    if (body->base.type != REGULAR_FILE)
        return -ENODATA;
    *out = TAKE(body);
    return 0;
}

int reserved_directory_of(struct handle *body, struct handle **out)
{
    AUTO(handle_release) struct handle *directory = NULL;
    AUTO(handle_release) struct handle *its_body = NULL;

    *out = NULL;
    TRY(reserved_marked_directory(body, DIRECTORY_BODY_NAME, &directory));
    if (!directory)
        return 0;
    TRY(reserved_body_of(directory, &its_body));
    if (!handle_is_directory(directory) || !handle_same(its_body, body))
        return -ESTALE;
    *out = TAKE(directory);
    return 0;
}

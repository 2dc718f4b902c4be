#include "ganesha-fsal/journal/locator.h"

#include "format/stage.h"
#include "ganesha-fsal/below_xattr.h"

#include <utlist.h>

static struct identity identity_of(const struct locator *locator, const struct header *header,
                                   struct span hint)
{
    struct identity identity = {0};

    memcpy(identity.volume_id, header->volume_id, VOLUME_ID_BYTES);
    memcpy(identity.object_id, header->object_id, OBJECT_ID_BYTES);
    memcpy(identity.principal, header->principal, strlen(header->principal));
    if (!locator->searched && hint.size) {
        identity.hint.size = MIN(hint.size, sizeof identity.hint.bytes);
        memcpy(identity.hint.bytes, hint.data, identity.hint.size);
    }
    return identity;
}

static struct known *find(const struct locator *locator, const struct header *header,
                          struct span hint)
{
    const struct identity identity = identity_of(locator, header, hint);
    struct known *found;

    HASH_FIND(hh, locator->all, &identity, sizeof identity, found);
    return found;
}

void locator_clear(struct locator *locator)
{
    struct known *next = locator->all;

    HASH_CLEAR(hh, locator->all);
    while (next) {
        struct known *each = next;

        next = each->hh.next;
        gsh_free(each);
    }
}

static int decode(struct span stored, struct header *out)
{
    struct span sealed;

    return header_decode(stored, out, &sealed) < 0 ? -EBADMSG : 0;
}

/* 1 with the file's header, or 0 if it has none that can be read. */
static int read_header(struct handle *file, struct xattr_value *bytes, struct header *out)
{
    int result = below_xattr_get(file, KEY_HEADER, bytes);

    if (result == -ENODATA || result == -ESTALE)
        return 0;
    TRY(result);
    return file->base.type == REGULAR_FILE && decode(span_of(bytes->bytes, bytes->size), out) == 0;
}

/* Leaves *out NULL if there is nothing, or only an inode that has lost its last name. */
static int follow(struct span wire, struct handle **out)
{
    AUTO(handle_release) struct handle *found = NULL;
    struct facts facts;
    int result = wire.size ? below_find(wire, &found) : -ESTALE;

    if (result == 0)
        result = below_facts(found, &facts);
    if (result == 0 && facts.links)
        *out = TAKE(found);
    return result == -ESTALE || result == -ENOENT ? 0 : result;
}

int locator_look_up(const struct locator *locator, const struct redo_object *object,
                    struct located *out)
{
    TRY(decode(object->header, &out->header));
    out->known = find(locator, &out->header, object->body);
    return out->known ? 0 : -ENOENT;
}

int locator_locate(const struct locator *locator, const struct redo_object *object,
                   struct located *out)
{
    AUTO(handle_release) struct handle *body = NULL;
    struct xattr_value bytes;
    struct header stored;

    TRY(locator_look_up(locator, object, out));
    TRY(follow(locator->searched ? wire_span(&out->known->body) : object->body, &body));
    int result = body ? read_header(body, &bytes, &stored) : 0;
    if (result <= 0 || find(locator, &stored, object->body) != out->known)
        return MIN(result, 0);
    out->body = TAKE(body);
    out->stored_generation = stored.generation;
    out->stored_is_old = span_equal(span_of(bytes.bytes, bytes.size), object->old_header);
    if (!object->directory.size)
        return 0;
    return follow(locator->searched ? wire_span(&out->known->directory) : object->directory,
                  &out->directory);
}

void located_release(struct located *located)
{
    handle_release(TAKE(located->body));
    handle_release(TAKE(located->directory));
}

int locator_add(struct locator *locator, const struct redo_object *object)
{
    SCOPED(located_release) struct located located = {0};

    TRY(decode(object->header, &located.header));
    struct known *known = find(locator, &located.header, object->body);
    if (!known) {
        known = gsh_malloc(sizeof *known);
        *known = (struct known){identity_of(locator, &located.header, object->body),
                                .dead_from = UINT64_MAX};
        HASH_ADD(hh, locator->all, identity, sizeof known->identity, known);
        if (!known->hh.tbl) {
            gsh_free(known);
            return -ENOMEM;
        }
    }
    known->logged_generation = MAX(known->logged_generation, located.header.generation);
    if (locator->searched || known->stored_generation)
        return 0;
    TRY(locator_locate(locator, object, &located));
    known->stored_generation = located.stored_generation;
    return 0;
}

bool locator_found_any(const struct locator *locator)
{
    for (const struct known *each = locator->all; each; each = each->hh.next)
        if (each->stored_generation)
            return true;
    return false;
}

/* Clients choose how deep a tree goes, so the search keeps a list rather than recursing. */
struct unread {
    struct wire_handle directory;
    struct unread *next;
};

struct search {
    struct locator *locator;
    struct fault *fault;
    struct unread *unread;
};

static void search_close(struct search *search)
{
    while (search->unread) {
        struct unread *first = search->unread;

        search->unread = first->next;
        gsh_free(first);
    }
}

static int note_directory(struct search *search, struct handle *directory)
{
    struct unread *unread = gsh_calloc(1, sizeof *unread);

    LL_PREPEND(search->unread, unread);
    return below_wire(directory, &unread->directory);
}

static int note_entry(struct handle *directory, const char *name, struct handle *entry,
                      void *argument)
{
    struct search *search = argument;
    struct xattr_value bytes;
    struct header header;
    struct wire_handle wire;

    if (handle_is_directory(entry))
        return note_directory(search, entry);
    int result = read_header(entry, &bytes, &header);
    struct known *known = result > 0 ? find(search->locator, &header, span_of(NULL, 0)) : NULL;
    if (!known)
        return MIN(result, 0);
    TRY(below_wire(entry, &wire));
    const bool is_twin = known->body.size && !span_equal(wire_span(&known->body), wire_span(&wire));
    /* A repair keeps the damaged original beside what has replaced it, which is ahead. */
    if (is_twin && header.generation < known->stored_generation)
        return 0;
    if (is_twin && header.generation == known->stored_generation)
        return FAIL(search->fault, FAULT_OTHER,
                    "the log names an object that the export holds twice, once as inode %" PRIu64
                    "; copy the server again keeping hard links, as `cp -a` does, or move any "
                    "second copy of a volume out of the export",
                    entry->base.fileid);
    known->body = wire;
    known->stored_generation = header.generation;
    return strcmp(name, DIRECTORY_BODY_NAME) == 0 ? below_wire(directory, &known->directory) : 0;
}

int locator_search(struct locator *locator, struct handle *root, struct fault *fault)
{
    SCOPED(search_close) struct search search = {locator, fault, NULL};

    TRY(note_directory(&search, root));
    while (search.unread) {
        AUTO(handle_release) struct handle *directory = NULL;
        struct unread next = *search.unread;

        gsh_free(search.unread);
        search.unread = next.next;
        TRY(below_find(wire_span(&next.directory), &directory));
        TRY(below_list(directory, note_entry, &search));
    }
    return 0;
}

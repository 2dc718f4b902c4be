#include "ganesha-fsal/rights/last_writer.h"

#include "ganesha-fsal/request.h"
#include "ganesha-fsal/reserved.h"
#include "ganesha-fsal/rights/contributor.h"

/* As stored. */
struct note {
    uint64_t generation; /* big-endian */
    struct writer_mark from_then;
    struct writer_mark before; /* zero if unknown */
};

/* Returns 1 if it has one. */
static int read_note(struct handle *body, struct note *out)
{
    struct xattr_value stored;
    const int result = below_xattr_get(body, KEY_WRITER, &stored);

    if (result < 0 || stored.size != sizeof *out)
        return result == -ENODATA ? 0 : MIN(result, 0);
    memcpy(out, stored.bytes, sizeof *out);
    return 1;
}

static int write_note(struct handle *body, struct note note)
{
    TRY(below_xattr_set(body, KEY_WRITER, span_of(&note, sizeof note), SETXATTR4_EITHER));
    return below_sync_on_ceph(body, NULL);
}

/* Makes one up for a body that has none. */
static int find_note(const struct request *request, struct handle *body,
                     const struct header *header, struct note *out)
{
    const int found = read_note(body, out);

    if (found)
        return found;
    *out = (struct note){0};
    return (request && request->membership.knows_writers) || header->generation == 1
               ? writer_mark_of(header->principal, &out->from_then)
               : 0;
}

static struct writer_mark writer_at(const struct note *note, uint64_t generation)
{
    return generation >= be64toh(note->generation) ? note->from_then : note->before;
}

/* A change of a name rewrites the header, whose sealed part the server cannot compare. */
static bool is_write(const struct staged *object)
{
    return !object->gains_or_loses_name || !staged_keeps_body(object) ||
           (object->stage.flags & STAGE_SET_MODE);
}

int last_writer_note(const struct staged *object)
{
    struct note next = {.generation = htobe64(object->header.generation)};
    struct request *request;
    struct note old = {0};

    TRY(request_current(&request));
    TRY(find_note(request, object->body, &object->old_header, &old));
    next.from_then = next.before = writer_at(&old, object->old_header.generation);
    if (is_write(object))
        TRY(writer_mark_of(request->principal, &next.from_then));
    const bool is_new_writer = !writer_mark_equal(next.from_then, next.before);
    const bool is_implied =
        old.generation || request->membership.knows_writers || object->old_header.generation > 1;

    if (!is_new_writer && writer_mark_equal(next.from_then, old.from_then) && is_implied)
        return 0;
    if (is_new_writer)
        contributor_note_other_writer(object->body);
    return write_note(object->body, next) ?: 1;
}

int last_writer_note_creation(struct handle *body)
{
    struct note note = {.generation = htobe64(1)};
    struct request *request;

    TRY(request_current(&request));
    if (!request->volume || request->membership.knows_writers)
        return 0;
    TRY(writer_mark_of(request->principal, &note.from_then));
    return write_note(body, note);
}

int last_writer_of(struct handle *body, const struct header *header, struct writer_mark *out)
{
    struct request *request;
    struct note note = {0};

    TRY(find_note(request_current(&request) == 0 ? request : NULL, body, header, &note));
    *out = writer_at(&note, header->generation);
    return 0;
}

int last_writer_set(struct handle *body, struct writer_mark mark)
{
    return write_note(body, (struct note){htobe64(1), .from_then = mark});
}

int last_writer_describe(struct handle *object, struct writer *out)
{
    AUTO(handle_release) struct handle *body = NULL;
    SCOPED(lock_set_release) struct lock_set lock = {0};
    struct xattr_value stored;
    struct writer_mark mark;
    struct header header;
    struct span sealed;
    TRY(reserved_body_of(object, &body));
    lock_set_share(&lock, handle_key(body));
    TRY(below_xattr_get(body, KEY_HEADER, &stored));
    if (header_decode(span_of(stored.bytes, stored.size), &header, &sealed) < 0)
        return -EIO;
    TRY(last_writer_of(body, &header, &mark));

    writer_copy(out, &mark, sizeof mark);
    return 0;
}

int last_writer_begin(struct handle *directory)
{
    TRY(below_xattr_set(directory, KEY_WRITER, span_of(NULL, 0), SETXATTR4_EITHER));
    return below_sync_on_ceph(directory, NULL);
}

bool last_writer_has_begun(struct handle *directory)
{
    struct xattr_value stored;

    return below_xattr_get(directory, KEY_WRITER, &stored) == 0;
}

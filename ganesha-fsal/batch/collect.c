/* Collects a batch, finds its objects, and tells the client of the new ones. Nothing changes here.
 */
#include "common/text.h"
#include "ganesha-fsal/batch/batch.h"
#include "ganesha-fsal/lease/headers.h"
#include "ganesha-fsal/reserved.h"
#include "ganesha-fsal/rights/reach.h"
#include "ganesha-fsal/rights/role.h"
#include "ganesha-fsal/transaction/edits.h"
#include "ganesha-fsal/wire.h"

void batch_free(struct batch *batch)
{
    for (unsigned i = 0; batch->items && i < batch->manifest->object_count; i++) {
        handle_release(batch->items[i].staged.body);
        handle_release(batch->items[i].object);
    }
    numbers_release(&batch->claim);
    gsh_free(batch->manifest_bytes.data);
    gsh_free(batch->body.data);
    gsh_free(batch->manifest);
    gsh_free(batch->items);
    gsh_free(batch->edits);
    gsh_free(batch);
}

static int batch_current(struct batch **out)
{
    struct request *request;

    TRY(request_current(&request));
    *out = request->batch;
    if (!*out || (*out)->is_committed)
        return -EPERM;
    return request->own_export == op_ctx->fsal_export ? 0 : -EXDEV;
}

static int append(struct writer *whole, struct span piece, size_t limit)
{
    if (!piece.size || piece.size > limit - whole->size)
        return -EINVAL;
    if (!whole->data)
        *whole = writer_of(gsh_malloc(limit), limit);
    writer_copy(whole, piece.data, piece.size);
    return 0;
}

int batch_add_manifest(struct handle *target, struct span piece)
{
    struct request *request;
    struct batch *batch;

    TRY(request_current(&request));
    TRY(request_may_write());
    TRY(role_require(ROLE_MEMBER));
    if (request->transaction || !target->volume)
        return -EPERM;
    if (!request->batch) {
        request->batch = gsh_calloc(1, sizeof *request->batch);
        request->batch->volume = target->volume;
    }
    TRY(batch_current(&batch));
    return append(&batch->manifest_bytes, piece, MANIFEST_BYTES_MAX);
}

int batch_add_body(uint64_t offset, struct span data)
{
    struct batch *batch;

    TRY(batch_current(&batch));
    return offset == batch->body.size ? append(&batch->body, data, BATCH_BODY_BYTES_MAX) : -EINVAL;
}

static int decode_item(struct batch *batch, unsigned index, const uint8_t **data)
{
    const struct manifest_object *object = &batch->manifest->objects[index];
    struct batch_item *item = &batch->items[index];
    struct staged *staged = &item->staged;

    item->is_new = !object->handle.size;
    item->is_directory = object->is_directory;
    staged->stage = object->stage;
    TRY(staged_decode_header(staged));
    staged->edits = batch->edits + (object->writes - batch->manifest->writes);
    const uint64_t limit = body_bytes_allowed(&staged->header);

    for (; staged->edit_count < object->write_count; staged->edit_count++) {
        const struct manifest_write *write = &object->writes[staged->edit_count];

        if (write->offset > limit || write->length > limit - write->offset)
            return -EINVAL;
        staged->edits[staged->edit_count] =
            (struct edit){EDIT_WRITE, write->offset, write->length, *data};
        *data += write->length;
    }
    return 0;
}

int batch_decode(struct batch **out)
{
    TRY(batch_current(out));
    struct batch *batch = *out;
    const uint8_t *data = batch->body.data;

    batch->is_committed = true;
    batch->manifest = gsh_malloc(sizeof *batch->manifest);
    if (manifest_decode(writer_span(&batch->manifest_bytes), batch->body.size, batch->manifest) < 0)
        return -EINVAL;
    batch->items = gsh_calloc(batch->manifest->object_count, sizeof *batch->items);
    batch->edits = gsh_malloc(BATCH_WRITES_MAX * sizeof *batch->edits);
    for (unsigned i = 0; i < batch->manifest->object_count; i++)
        TRY(decode_item(batch, i, &data));
    return 0;
}

int batch_find(struct batch *batch, unsigned index)
{
    struct batch_item *item = &batch->items[index];

    if (item->is_new)
        return 0;
    TRY(wire_find(batch->manifest->objects[index].handle, batch->volume, &item->object));
    const int reached = reach_check(item->object);

    if (reached < 0) {
        handle_release(TAKE(item->object));
        return reached;
    }
    if (handle_is_directory(item->object) != item->is_directory)
        return -EINVAL;
    TRY(reserved_body_of(item->object, &item->staged.body));
    item->staged.version.key = handle_key(item->staged.body);
    item->staged.directory = item->is_directory ? item->object : NULL;
    return 0;
}

/* As for a LOOKUP. */
static int find_child(struct handle *directory, const struct manifest_name *name,
                      struct handle **out)
{
    SCOPED(lock_set_release) struct lock_set lock = {0};
    char text[2 * NAME_HASH_BYTES + 1];
    struct facts facts;

    TRY(below_facts(directory, &facts));
    TRY(role_access(directory, &facts, FSAL_X_OK));
    text_hex(name->hash, NAME_HASH_BYTES, text);
    lock_set_share(&lock, handle_key(directory));
    return below_lookup(directory, text, NULL, out);
}

void batch_find_made(struct batch *batch)
{
    const struct manifest *manifest = batch->manifest;
    bool is_tried[BATCH_NAMES_MAX] = {0};

    for (unsigned i = 0; i < manifest->object_count; i++)
        if (batch->items[i].is_directory)
            (void)!batch_find(batch, i);
    for (bool has_found = true; has_found;) {
        has_found = false;
        for (unsigned i = 0; i < manifest->name_count; i++) {
            const struct manifest_name *name = &manifest->names[i];
            struct handle *directory = batch->items[name->directory].object;
            struct batch_item *item =
                name->after == BATCH_NOBODY ? NULL : &batch->items[name->after];

            if (is_tried[i] || !item || !item->is_new || item->object ||
                !handle_is_directory(directory))
                continue;
            is_tried[i] = true;
            has_found |= find_child(directory, name, &item->object) == 0;
        }
    }
}

int batch_write_made(struct writer *out)
{
    struct request *request;

    TRY(request_current(&request));
    struct batch *batch = request->batch;

    if (!batch || !batch->is_applied || request->own_export != op_ctx->fsal_export)
        return -EPERM;
    for (unsigned count = 0;
         count < MADE_PER_PAGE && batch->next_made < batch->manifest->object_count;) {
        struct batch_item *item = &batch->items[batch->next_made++];
        struct wire_handle whole = {0};
        struct lease_grant grant = {0};

        if (!item->is_new)
            continue;
        if (item->object &&
            headers_lease_made(item->object, item->staged.stage.header, batch->is_repeat, &grant))
            TRY(wire_make(item->object, batch->volume, &whole));
        writer_opaque(out, wire_span(&whole));
        lease_grant_encode(out, &grant);
        count++;
    }
    return writer_end(out) < 0 ? -EIO : 0;
}

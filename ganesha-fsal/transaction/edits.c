#include "ganesha-fsal/transaction/edits.h"

uint64_t body_bytes_allowed(const struct header *header)
{
    return layout_body_bytes(header->blocks, header->spill_bytes);
}

uint64_t edits_boundary(const struct staged *object)
{
    return layout_blocks_for(object->facts.size) * BLOCK_BYTES;
}

uint64_t edits_growth_bytes(const struct staged *object)
{
    uint64_t bytes = 0;

    for (unsigned i = 0; i < object->edit_count; i++)
        if (object->edits[i].kind == EDIT_WRITE)
            bytes += edit_clip(object->edits[i], edits_boundary(object), UINT64_MAX).length;
    return bytes;
}

bool edits_cut(const struct staged *object)
{
    return object->facts.size > body_bytes_allowed(&object->header);
}

bool edits_punch(const struct staged *object)
{
    for (unsigned i = 0; i < object->edit_count; i++)
        if (object->edits[i].kind == EDIT_DEALLOCATE)
            return true;
    return false;
}

static int perform(const struct below_file *file, struct edit edit)
{
    if (!edit.length)
        return 0;
    if (edit.kind == EDIT_WRITE)
        return below_write(file, edit.offset, span_of(edit.data, edit.length));
    if (edit.kind == EDIT_ALLOCATE)
        return below_allocate(file, edit.offset, edit.length);
    return below_punch(file, edit.offset, edit.length);
}

static int claim_space(const struct below_file *file, struct edit edit)
{
    if (!edit.length || edit.kind == EDIT_DEALLOCATE)
        return 0;
    int result = below_claim(file, edit.offset, edit.length);
    /* A file system that cannot promise space can still be written to. */
    return result == -ENOTSUP && edit.kind == EDIT_WRITE ? 0 : result;
}

int edits_prepare(const struct staged *object, const struct below_file *file)
{
    const uint64_t boundary = edits_boundary(object);
    AS_ONE_CALLER;

    for (unsigned i = 0; i < object->edit_count; i++) {
        TRY(perform(file, edit_clip(object->edits[i], boundary, UINT64_MAX)));
        TRY(claim_space(file, edit_clip(object->edits[i], 0, boundary)));
    }
    return 0;
}

void edits_unprepare(const struct staged *object, const struct below_file *file)
{
    if (file->state && below_truncate(file, object->facts.size) < 0)
        LogWarn(COMPONENT_FSAL, "cannot cut inode %" PRIu64 " back to its size",
                object->body->base.fileid);
}

/* Leaves out what later WRITEs fill, since punching would give up the space claimed for them. */
static int punch_around(const struct below_file *file, struct edit hole, const struct edit *later,
                        const struct edit *end)
{
    const uint64_t hole_end = hole.offset + hole.length;

    for (uint64_t at = hole.offset; at < hole_end;) {
        struct edit first = {.offset = hole_end};

        for (const struct edit *each = later; each < end; each++) {
            struct edit overlap = edit_clip(*each, at, hole_end);

            if (each->kind == EDIT_WRITE && overlap.length && overlap.offset < first.offset)
                first = overlap;
        }
        TRY(perform(file, edit_clip(hole, at, first.offset)));
        at = first.offset + first.length;
    }
    return 0;
}

/* The tree says where the holes are. Stopping over mere space would tear the object. */
static void warn_of_space(const struct below_file *file, int result)
{
    if (result < 0)
        LogWarn(COMPONENT_FSAL, "cannot free or allocate space in inode %" PRIu64 ": %s",
                file->handle->base.fileid, strerror(-result));
}

/* *space_result is that of the last change of mere space that failed. */
static int overwrite(const struct staged *object, const struct below_file *file, int *space_result)
{
    const struct edit *end = object->edits + object->edit_count;
    bool punched = false;
    AS_ONE_CALLER;

    for (const struct edit *each = object->edits; each < end; each++) {
        struct edit edit = edit_clip(*each, 0, edits_boundary(object));
        int result = 0;

        if (edit.kind == EDIT_WRITE) {
            TRY(perform(file, edit));
        } else if (edit.kind == EDIT_DEALLOCATE) {
            result = punch_around(file, edit, each + 1, end);
            punched = true;
        } else if (punched) {
            result = perform(file, edit);
        }
        *space_result = result < 0 ? result : *space_result;
    }
    return 0;
}

int edits_overwrite(const struct staged *object, const struct below_file *file)
{
    int space_result = 0;
    int result = overwrite(object, file, &space_result);

    warn_of_space(file, space_result); /* with the server's own ids, to reach its log */
    return result;
}

int edits_redo(const struct edit *edits, unsigned count, uint64_t end,
               const struct below_file *file)
{
    for (unsigned i = 0; i < count; i++) {
        int result = perform(file, edit_clip(edits[i], 0, end));

        if (edits[i].kind == EDIT_WRITE)
            TRY(result);
        warn_of_space(file, result);
    }
    return 0;
}

#include "ganesha-fsal/edits.h"

static uint64_t boundary_of(const struct staged *object)
{
    return layout_blocks_for(object->facts.size) * BLOCK_BYTES;
}

/* The part of an edit that lies between two offsets, which may be empty. */
static struct edit clip(struct edit edit, uint64_t from, uint64_t to)
{
    uint64_t start = MAX(edit.offset, from);
    uint64_t end = MIN(edit.offset + edit.length, to);

    if (start >= end)
        return (struct edit){.kind = edit.kind};
    return (struct edit){edit.kind, start, end - start,
                         edit.data ? edit.data + (start - edit.offset) : NULL};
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
    int result = below_allocate(file, edit.offset, edit.length);
    /* A file system that cannot promise space can still be written to. */
    return result == -ENOTSUP && edit.kind == EDIT_WRITE ? 0 : result;
}

int edits_prepare(const struct staged *object, const struct below_file *file)
{
    const uint64_t boundary = boundary_of(object);

    for (unsigned i = 0; i < object->edit_count; i++) {
        TRY(perform(file, clip(object->edits[i], boundary, UINT64_MAX)));
        TRY(claim_space(file, clip(object->edits[i], 0, boundary)));
    }
    return 0;
}

/* Leaves out what later WRITEs fill, since punching would give up the space claimed for them. */
static int punch_around(const struct below_file *file, struct edit hole, const struct edit *later,
                        const struct edit *end)
{
    const uint64_t hole_end = hole.offset + hole.length;

    for (uint64_t at = hole.offset; at < hole_end;) {
        struct edit first = {.offset = hole_end};

        for (const struct edit *each = later; each < end; each++) {
            struct edit overlap = clip(*each, at, hole_end);

            if (each->kind == EDIT_WRITE && overlap.length && overlap.offset < first.offset)
                first = overlap;
        }
        TRY(perform(file, clip(hole, at, first.offset)));
        at = first.offset + first.length;
    }
    return 0;
}

int edits_overwrite(const struct staged *object, const struct below_file *file)
{
    const struct edit *end = object->edits + object->edit_count;
    bool punched = false;

    for (const struct edit *each = object->edits; each < end; each++) {
        struct edit edit = clip(*each, 0, boundary_of(object));
        int result = 0;

        if (edit.kind == EDIT_WRITE) {
            TRY(perform(file, edit));
        } else if (edit.kind == EDIT_DEALLOCATE) {
            result = punch_around(file, edit, each + 1, end);
            punched = true;
        } else if (punched) {
            result = perform(file, edit);
        }
        /* The tree says where the holes are. Stopping over mere space would tear the object. */
        if (result < 0)
            LogWarn(COMPONENT_FSAL, "cannot free or allocate space in inode %" PRIu64 ": %s",
                    file->handle->base.fileid, strerror(-result));
    }
    return 0;
}

#include "client-module/volume/behind/spots.h"

#include "common/text.h"

uint64_t foreign_generation_of(const struct version *version, uint64_t writer_id)
{
    struct header header;

    version_header(version, &header);
    for (unsigned i = 0; i < header.writer_count; i++)
        if (header.writers[i].id != writer_id)
            return header.writers[i].generation;
    return 0;
}

/* The functions from here to spots_describe need the volume's lock held. */

static struct object *parent_of(const struct object *object)
{
    struct object *parent;

    HASH_FIND(hh, object->volume->objects, object->parent_id, OBJECT_ID_BYTES, parent);
    return object->name ? parent : NULL;
}

static bool is_root(const struct object *object)
{
    return &object->base == object->volume->store.root;
}

static int describe_name(const struct object *directory, const char *name, struct spot *out)
{
    char *end = out->path + sizeof out->path - 1;
    char *start = end;
    const char *anchor_end = NULL;

    for (*end = '\0';; name = directory->name, directory = parent_of(directory)) {
        if (!directory || strlen(name) + 1 > (size_t)(start - out->path))
            return -ENAMETOOLONG;
        start -= strlen(name) + 1;
        *start = '/';
        (void)mempcpy(start + 1, name, strlen(name));
        if (!anchor_end && directory->fh.size) {
            anchor_end = start;
            out->anchor = directory->fh;
            memcpy(out->anchor_id, directory->id, OBJECT_ID_BYTES);
        }
        if (is_root(directory))
            break;
    }
    out->anchor_end = anchor_end ? anchor_end - start : 0;
    memmove(out->path, start, end + 1 - start);
    return 0;
}

static int describe_own_name(const struct object *object, struct spot *out)
{
    return is_root(object) ? 0 : describe_name(parent_of(object), object->name, out);
}

static void describe_object(const struct object *object, const struct version *version,
                            uint64_t writer_id, struct spot *out)
{
    out->mode = version->meta.stat.st_mode;
    memcpy(out->id, object->id, OBJECT_ID_BYTES);
    out->fh = object->fh;
    out->size = version->meta.stat.st_size;
    out->has_other_names = !object->is_directory && version->meta.stat.st_nlink > 1;
    out->foreign_generation = foreign_generation_of(version, writer_id);
}

static void describe_edited(const struct offer *offer, const struct object *object,
                            struct spot *out)
{
    if (object)
        describe_object(object, txn_view(offer->txn, object)->version, offer->operation->writer_id,
                        out);
}

static int describe_step(const struct offer *offer, const struct name_step *step, struct spot *out)
{
    describe_edited(offer, step->before, out);
    return describe_name(step->directory, step->name->text, out);
}

static int describe(const struct offer *offer)
{
    struct operation *operation = offer->operation;
    const struct name_step *step = offer->steps;
    const struct object *subject = step->after;

    switch (operation->kind) {
    case OPERATION_MAKE:
        describe_object(subject, offer->txn->created.sealed, operation->writer_id, &operation->to);
        return describe_step(offer, step, &operation->to);
    case OPERATION_LINK:
        describe_edited(offer, subject, &operation->from);
        TRY(describe_own_name(subject, &operation->from));
        return describe_step(offer, step, &operation->to);
    case OPERATION_RENAME:
        TRY(describe_step(offer, step + 1, &operation->to));
        return describe_step(offer, step, &operation->from);
    case OPERATION_REMOVE:
        return describe_step(offer, step, &operation->from);
    default:
        describe_edited(offer, offer->txn->objects[0], &operation->to);
        return describe_own_name(offer->txn->objects[0], &operation->to);
    }
}

int spots_describe(const struct offer *offer)
{
    WITH_LOCK(&offer->txn->objects[0]->volume->lock);

    offer->operation->writer_id = offer->txn->edits[0].header.writers[0].id;
    return describe(offer);
}

int spots_describe_lone(struct object *object, struct operation *operation)
{
    struct volume *volume = object->volume;
    WITH_LOCK(&volume->lock);
    const struct version *version = object->draft ?: object->version;

    operation->writer_id = volume->writer_id;
    operation->to = (struct spot){.mode = S_IFREG | S_IRUSR | S_IWUSR, .fh = object->fh};
    memcpy(operation->to.id, object->id, OBJECT_ID_BYTES);
    if (version)
        describe_object(object, version, operation->writer_id, &operation->to);
    if (describe_own_name(object, &operation->to) == 0)
        return 0;
    return describe_name(object_of(volume->store.root), store_alias_of(object->id).text,
                         &operation->to);
}

#include "client-module/source/logged.h"

#include "common/files.h"
#include "format/header.h"
#include "ganesha-fsal/journal/frame.h"
#include "ganesha-fsal/journal/redo.h"

#include <utlist.h>

static struct logged_object *find(const struct logged *logged, const uint8_t id[OBJECT_ID_BYTES])
{
    struct logged_object *object;

    HASH_FIND(hh, logged->objects, id, OBJECT_ID_BYTES, object);
    return object;
}

const struct logged_object *logged_find(const struct logged *logged,
                                        const uint8_t id[OBJECT_ID_BYTES])
{
    return find(logged, id);
}

static struct logged_object *find_or_add(struct logged *logged, const uint8_t id[OBJECT_ID_BYTES])
{
    struct logged_object *object = find(logged, id);

    if (object || !(object = calloc(1, sizeof *object)))
        return object;
    memcpy(object->id, id, OBJECT_ID_BYTES);
    HASH_ADD(hh, logged->objects, id, OBJECT_ID_BYTES, object);
    if (!object->hh.tbl)
        free(TAKE(object));
    return object;
}

static int add_object(struct logged *logged, const uint8_t *volume_id,
                      const struct redo_object *update)
{
    struct header header;
    struct span sealed;

    if (header_decode(update->header, &header, &sealed) < 0 ||
        memcmp(header.volume_id, volume_id, VOLUME_ID_BYTES) != 0)
        return 0;
    struct logged_object *object = find_or_add(logged, header.object_id);
    if (!object)
        return -ENOMEM;
    object->generation = header.generation;
    object->header = update->header;
    for (const struct edit *edit = update->edits; edit < update->edits + update->edit_count;
         edit++) {
        if (edit->kind != EDIT_WRITE)
            continue;
        struct logged_write *write = malloc(sizeof *write);
        if (!write)
            return -ENOMEM;
        *write = (struct logged_write){edit->offset, span_of(edit->data, edit->length), NULL};
        LL_PREPEND(object->writes, write);
    }
    return 0;
}

int logged_read(int fd, const uint8_t volume_id[VOLUME_ID_BYTES], struct logged *out)
{
    struct log_head head;
    struct span record;
    size_t size;

    out->file = malloc(LOG_BYTES);
    if (!out->file)
        return -ENOMEM;
    int result = fd_read_all(fd, out->file, LOG_BYTES, &size);
    TRY(result == -EFBIG ? -EBADMSG : result);
    TRY(log_head_decode(span_of(out->file, size), &head));
    struct log_scan scan = log_scan_of(span_of(out->file, size), &head);
    while ((result = log_scan_next(&scan, &record)) > 0) {
        SCOPED(redo_clear) struct redo redo = {0};

        TRY(redo_decode(record, &redo));
        for (unsigned i = 0; i < redo.object_count; i++)
            TRY(add_object(out, volume_id, &redo.objects[i]));
    }
    return result;
}

void logged_clear(struct logged *logged)
{
    struct logged_object *object = logged->objects;

    HASH_CLEAR(hh, logged->objects);
    while (object) {
        struct logged_object *following = object->hh.next;
        struct logged_write *write, *next;

        LL_FOREACH_SAFE (object->writes, write, next)
            free(write);
        free(object);
        object = following;
    }
    free(TAKE(logged->file));
}

const uint8_t *logged_bytes(const struct logged_write *writes, uint64_t offset, size_t size,
                            unsigned number)
{
    for (const struct logged_write *write = writes; write; write = write->next)
        if (offset >= write->offset && size <= write->bytes.size &&
            offset - write->offset <= write->bytes.size - size && number-- == 0)
            return write->bytes.data + (offset - write->offset);
    return NULL;
}

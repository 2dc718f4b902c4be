#include "ganesha-fsal/transaction/staged.h"

#include "format/digest.h"
#include "ganesha-fsal/transaction/create.h"
#include "ganesha-fsal/transaction/edits.h"

int staged_decode_header(struct staged *object)
{
    struct span sealed;
    int result = header_decode(object->stage.header, &object->header, &sealed);

    if (result < 0)
        return result == -EPROTONOSUPPORT ? -ENOTSUP : -EINVAL;
    object->version.generation = object->header.generation;
    return digest_of(object->stage.header, object->version.digest);
}

static struct span old_header_of(const struct staged *object)
{
    return span_of(object->old_bytes.bytes, object->old_bytes.size);
}

int staged_compare(struct staged *object, const struct chain_link *chain)
{
    uint8_t digest[DIGEST_BYTES];
    struct span sealed;
    int result = chain ? chain_pending_header(chain, &object->old_bytes) : 0;

    if (result == 0)
        result = below_xattr_get(object->body, KEY_HEADER, &object->old_bytes);
    if (result < 0)
        return result == -ENODATA ? -ECONFLICT : result;
    TRY(digest_of(old_header_of(object), digest));
    bool readable = header_decode(old_header_of(object), &object->old_header, &sealed) == 0;
    if (memcmp(digest, object->stage.expected, DIGEST_BYTES) == 0)
        return readable ? below_facts(object->body, &object->facts) : -EIO;
    if (readable && (object->stage.flags & STAGE_PIPELINED) && object->header.generation &&
        object->old_header.generation < object->header.generation - 1)
        return -EINPROGRESS;
    return -ECONFLICT;
}

bool staged_keeps_body(const struct staged *object)
{
    return !object->edit_count && header_same_body(&object->old_header, &object->header);
}

int staged_check_succession(const struct staged *object, uint64_t steps_max)
{
    const struct header *old = &object->old_header;
    const struct header *new = &object->header;

    if (new->generation <= old->generation || new->generation - old->generation > steps_max ||
        memcmp(old->volume_id, new->volume_id, VOLUME_ID_BYTES) != 0 ||
        memcmp(old->object_id, new->object_id, OBJECT_ID_BYTES) != 0 ||
        strcmp(old->principal, new->principal) != 0)
        return -EINVAL;
    return 0;
}

int staged_describe(const struct staged *object, struct handle *body, struct handle *directory,
                    struct wire_handle hints[2], struct redo_object *out)
{
    TRY(below_wire(body, &hints[0]));
    if (directory)
        TRY(below_wire(directory, &hints[1]));
    *out = (struct redo_object){
        .header = object->stage.header,
        .old_header = old_header_of(object),
        .body = wire_span(&hints[0]),
        .directory = wire_span(&hints[1]),
        .sets_mode = (object->stage.flags & (STAGE_SET_MODE | STAGE_CREATE)) == STAGE_SET_MODE,
        .mode = object->stage.mode,
        .direct_from = REDO_ALL_LOGGED,
        .edit_count = object->edit_count,
        .edits = object->edits,
        .dir_size = object->dir_size,
    };
    return 0;
}

/* Readers would find the object damaged. They wait instead, for a recovery that finishes it. */
static void require(int result, const struct staged *object)
{
    if (result < 0 && result != -ESTALE)
        LogFatal(COMPONENT_FSAL,
                 "cannot finish the update of inode %" PRIu64
                 ": %s; check the export's disk, and start the server again to finish it",
                 object->body->base.fileid, strerror(-result));
}

void staged_put_back(const struct staged *object)
{
    require(below_xattr_set(object->body, KEY_HEADER, old_header_of(object), SETXATTR4_REPLACE),
            object);
    staged_sync_on_ceph(object, NULL);
}

static int finish(const struct staged *object, const struct below_file *file)
{
    TRY(edits_overwrite(object, file));
    if (edits_cut(object))
        TRY(below_truncate(file, body_bytes_allowed(&object->header)));
    if (!(object->stage.flags & STAGE_SET_MODE))
        return 0;
    return modes_set(object->body, object->directory != NULL, object->directory,
                     object->stage.mode);
}

void staged_finish(const struct staged *object, const struct below_file *file)
{
    require(finish(object, file), object);
}

void staged_sync_on_ceph(const struct staged *object, struct below_file *file)
{
    require(below_sync_on_ceph(object->body, file), object);
}

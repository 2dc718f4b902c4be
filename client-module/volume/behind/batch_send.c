/* Turns a batch into a call, and takes in its reply. */
#include "client-module/volume/behind/batch.h"

#include "client-module/volume/behind/behind.h"
#include "client-module/volume/behind/replay.h"
#include "client-module/volume/cached/save.h"
#include "client-module/volume/records.h"
#include "common/clock.h"

#include <sys/param.h>

enum {
    MADE_PAGES_MAX = BATCH_OBJECTS_MAX / MADE_PER_PAGE + 1
};

struct sending {
    struct batch *batch;
    struct manifest manifest;
    struct nfs_fh handles[BATCH_OBJECTS_MAX];
    struct nfs_fh hints[BATCH_OBJECTS_MAX];
    size_t write_count;
    size_t made_count;
    struct writer body;
    const struct object *carrier; /* whose body the WRITEs are made on */
    struct nfs_call *call;
    struct span made[MADE_PAGES_MAX];
    struct span burst;
};

static void sending_free(struct sending *sending)
{
    nfs_call_free(sending->call);
    free(sending->body.data);
    free(sending);
}
DEFINE_AUTO(struct sending, sending_free)

static bool is_gone(const struct batch_object *object)
{
    return !object->version->meta.stat.st_nlink;
}

static void list_writes(struct sending *sending, const struct batch_object *object,
                        struct manifest_object *out)
{
    struct manifest_write *writes = sending->manifest.writes + sending->write_count;

    for (const struct batch_piece *piece = object->pieces; piece; piece = piece->next) {
        struct manifest_write *last = out->write_count ? &writes[out->write_count - 1] : NULL;

        if (last && last->offset + last->length == piece->at * BLOCK_BYTES)
            last->length += BLOCK_BYTES;
        else
            writes[out->write_count++] =
                (struct manifest_write){piece->at * BLOCK_BYTES, BLOCK_BYTES};
        writer_copy(&sending->body, piece->page->data, BLOCK_BYTES);
    }
    out->writes = writes;
    sending->write_count += out->write_count;
}

static int list_object(struct sending *sending, struct batch_object *object)
{
    struct manifest *manifest = &sending->manifest;
    struct manifest_object *out = &manifest->objects[manifest->object_count];
    struct nfs_fh *fh = &sending->handles[manifest->object_count];

    object->place = BATCH_NOBODY;
    if (object->is_new && is_gone(object))
        return 0;
    object->place = manifest->object_count++;
    *fh = object->is_new ? (struct nfs_fh){0} : object_handle(object->object);
    if (!object->is_new && !fh->size)
        return NFS_CONFLICT;
    *out = (struct manifest_object){object->object->is_directory, span_of(fh->data, fh->size),
                                    .stage = {object->is_new         ? STAGE_CREATE
                                              : object->mode_changed ? STAGE_SET_MODE
                                                                     : 0,
                                              txn_server_mode(object->version->meta.stat.st_mode),
                                              .header = object->version->stored}};
    memcpy(out->stage.expected, object->expected, DIGEST_BYTES);
    if (!object->is_new && !is_gone(object))
        txn_add_hint(object->object, &sending->hints[object->place], &out->stage);
    list_writes(sending, object, out);
    sending->made_count += object->is_new;
    /* It must still be there if the call is sent again, and be one that the caller may write. */
    if (!object->is_new && !is_gone(object) &&
        (!sending->carrier || (object->pieces && !object->object->is_directory) ||
         (object->pieces && !sending->carrier->is_directory)))
        sending->carrier = object->object;
    return 0;
}

static uint16_t place_of(const struct batch_object *object)
{
    return object ? object->place : BATCH_NOBODY;
}

static int make_manifest(struct sending *sending)
{
    struct batch *batch = sending->batch;
    struct manifest *manifest = &sending->manifest;

    manifest->number = batch->number;
    for (size_t i = 0; i < batch->object_count; i++)
        TRY(list_object(sending, &batch->objects[i]));
    for (const struct batch_name *name = batch->names; name < batch->names + batch->name_count;
         name++) {
        if (name->before == name->after)
            continue;
        struct manifest_name *out = &manifest->names[manifest->name_count++];

        *out = (struct manifest_name){name->directory->place, .before = place_of(name->before),
                                      .after = place_of(name->after)};
        memcpy(out->hash, name->hash, NAME_HASH_BYTES);
    }
    return sending->carrier ? 0 : NFS_CONFLICT;
}

static int make_call(struct sending *sending)
{
    const size_t room =
        sending->batch->manifest_bytes + 64 + sending->write_count * MANIFEST_WRITE_BYTES;
    AUTO_FREE uint8_t *bytes = malloc(room);
    struct writer manifest = writer_of(bytes, room);
    const struct nfs_fh carrier = object_handle((struct object *)sending->carrier);
    const struct span body = writer_span(&sending->body);
    struct nfs_call *call = sending->call =
        nfs_call_new(sending->batch->volume->store.client, NFS_CALL_CHUNKS);

    if (!bytes || !call)
        return -ENOMEM;
    manifest_encode(&manifest, &sending->manifest);
    TRY(writer_end(&manifest));
    nfs_putfh(call, &carrier);
    if (body.size && sending->carrier->is_directory)
        nfs_lookup(call, DIRECTORY_BODY_NAME);
    for (size_t at = 0; at < manifest.size; at += MANIFEST_PIECE_BYTES_MAX)
        nfs_setxattr(call, KEY_MANIFEST,
                     span_of(bytes + at, MIN(manifest.size - at, MANIFEST_PIECE_BYTES_MAX)));
    for (size_t at = 0; at < body.size; at += STORE_IO_BYTES_MAX)
        nfs_write(
            call, at,
            &(struct iovec){(void *)(body.data + at), MIN(body.size - at, STORE_IO_BYTES_MAX)}, 1);
    nfs_setxattr(call, KEY_BATCH, span_of(NULL, 0));
    for (size_t page = 0; page * MADE_PER_PAGE < sending->made_count; page++)
        nfs_getxattr(call, KEY_MADE, &sending->made[page]);
    nfs_getxattr(call, KEY_BURST, &sending->burst);
    return 0;
}

static int read_made(struct reader *in, struct nfs_fh *fh, struct lease_grant *grant)
{
    struct span handle;

    TRY(reader_opaque(in, sizeof fh->data, &handle));
    TRY(lease_grant_decode(in, grant));
    fh->size = handle.size;
    memcpy(fh->data, handle.data, handle.size);
    return 0;
}

static void save(const struct batch_object *object)
{
    struct piece pieces[BATCH_OBJECT_WRITES_MAX];
    size_t count = 0;

    for (const struct batch_piece *piece = object->pieces; piece; piece = piece->next)
        pieces[count++] =
            (struct piece){{piece->at}, .data = span_of(piece->page->data, BLOCK_BYTES)};
    cached_save_own(object->object, (struct applied){object->is_new ? NULL : object->expected,
                                                     object->version, pieces, count});
}

/* An object whose handle does not come is found again by name, or is stale. */
static void take_reply(struct sending *sending, int64_t sent_ns)
{
    struct batch *batch = sending->batch;
    struct reader in = reader_of(span_of(NULL, 0));
    size_t made = 0;

    for (struct batch_object *each = batch->objects; each < batch->objects + batch->object_count;
         each++) {
        struct lease_grant grant = {0};
        struct nfs_fh fh = {0};

        if (each->place == BATCH_NOBODY) {
            object_never_stored(each->object, each->version);
            continue;
        }
        if (each->is_new && made++ % MADE_PER_PAGE == 0)
            in = reader_of(sending->made[made / MADE_PER_PAGE]);
        if (each->is_new && read_made(&in, &fh, &grant) < 0)
            grant.rights = 0;
        if (each->is_new)
            object_made(each->object, &fh, &grant);
        /* A failure has raised an alarm, and the batch is applied all the same. */
        if (object_accept(each->object, each->version, (struct asked){sent_ns, 0}) == 0)
            save(each);
    }
    replay_note_applied(batch->volume, &batch->number);
}

/*
 * The listener hears this too, but may be late. Here it is in time: the room that the server has
 * promised covers the batch that is filling, and no other has been begun.
 */
static void end_burst_if_told(const struct sending *sending)
{
    struct volume *volume = sending->batch->volume;
    WITH_LOCK(&volume->lock);

    if (!volume->leases.burst || (sending->burst.size && *sending->burst.data))
        return;
    volume->leases.burst = 0;
    pthread_cond_signal(&volume->leases.steward.wake);
}

int batch_send(struct batch *batch)
{
    AUTO(sending_free) struct sending *sending = calloc(1, sizeof *sending);
    const size_t body_bytes = batch->piece_count * BLOCK_BYTES;

    if (!sending)
        return -ENOMEM;
    sending->batch = batch;
    sending->body = writer_of(malloc(body_bytes + 1), body_bytes);
    if (!sending->body.data)
        return -ENOMEM;
    TRY(make_manifest(sending));
    TRY(make_call(sending));
    const int64_t sent_ns = clock_now_ns();

    TRY(nfs_call_run(sending->call));
    take_reply(sending, sent_ns);
    end_burst_if_told(sending);
    return 0;
}

int batch_send_alone(struct txn *txn, const struct name_step *steps, size_t step_count)
{
    struct volume *volume = txn->objects[0]->volume;
    AUTO(batch_free) struct batch *batch = batch_new(volume);

    if (!batch)
        return -ENOMEM;
    TRY(txn_seal(txn));
    if (!batch_can_carry(txn))
        return -EINVAL;
    TRY(behind_drain(volume));
    batch_add(batch, &(struct batch_update){txn, NULL, steps, step_count});
    batch->number = txn->number = number_take(volume);
    if (volume->has_given_up) /* as in txn_begin_call */
        return -ETIMEDOUT;
    txn->sent_ns = clock_now_ns();
    const int result = batch_send(batch);

    return result < 0 ? txn_explain_refusal(txn, result) : 0;
}

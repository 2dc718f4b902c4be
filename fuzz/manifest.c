/*
 * A batch's manifest, and the messages about leases and room that the server and a mount read.
 * Input: a byte for the kind. For a manifest, the size of the body in blocks follows, in two.
 */
#include "format/batch.h"
#include "format/charge.h"
#include "format/lease.h"
#include "fuzz/fuzz.h"

enum kind {
    MANIFEST,
    REPORT,
    RECALLS,
    ROOM,
    KINDS
};

static void check_manifest(const struct manifest *manifest, size_t body_bytes)
{
    for (const struct manifest_object *object = manifest->objects;
         object < manifest->objects + manifest->object_count; object++) {
        touch(object->handle);
        touch(object->stage.header);
        for (unsigned i = 0; i < object->write_count; i++)
            body_bytes -= object->writes[i].length;
    }
    REQUIRE(body_bytes == 0);
    for (const struct manifest_name *name = manifest->names;
         name < manifest->names + manifest->name_count; name++) {
        REQUIRE(name->directory < manifest->object_count);
        REQUIRE(manifest->objects[name->directory].is_directory);
        REQUIRE(name->after == BATCH_NOBODY || name->after < manifest->object_count);
        REQUIRE(name->before == BATCH_NOBODY || (name->before < manifest->object_count &&
                                                 manifest->objects[name->before].handle.size));
    }
}

/* Whatever is accepted has only the one encoding. */
int fuzz_one(struct span input)
{
    static struct manifest manifest;
    static struct lease_report report;
    static struct lease_recalls recalls;
    struct reader in = reader_of(input);
    const enum kind kind = take_u8(&in) % KINDS;
    const size_t body_bytes = kind == MANIFEST ? (size_t)take_u16(&in) * BLOCK_BYTES : 0;
    const struct span bytes = scratch_copy(in.rest);
    struct writer again = scratch_writer(bytes.size);

    if (kind == MANIFEST) {
        TRY(manifest_decode(bytes, body_bytes, &manifest));
        check_manifest(&manifest, body_bytes);
        manifest_encode(&again, &manifest);
    } else if (kind == REPORT) {
        TRY(lease_report_decode(bytes, &report));
        lease_report_encode(&again, &report);
    } else if (kind == ROOM) {
        struct room room;

        TRY(room_decode(bytes, &room));
        room_encode(&again, &room);
    } else {
        TRY(lease_recalls_decode(bytes, &recalls));
        lease_recalls_encode(&again, &recalls);
    }
    REQUIRE(writer_end(&again) == 0 && span_equal(writer_span(&again), bytes));
    return 0;
}

void fuzz_prepare(void)
{
    static const struct manifest_write writes[] = {{0, BLOCK_BYTES}, {8192, BLOCK_BYTES}};
    static struct manifest manifest = {
        {1, SPOOL_SLOT, 2, 3},
        .object_count = 4,
        .name_count = 3,
        .names = {{0, "a", 1, 2}, {2, "b", BATCH_NOBODY, 1}, {2, "c", BATCH_NOBODY, 3}}};
    static const struct lease_report report = {REPORT_LISTEN, 1, 2, 3, {1, {{"id", 4}}}};
    static const struct lease_recalls recalls = {1, HOLDER_IS_WRITER, 5000, 2, {1, {{"id", 3}}}};
    const struct span bytes = span_of_text("bytes");
    struct writer out = scratch_writer(LEASE_MESSAGE_BYTES_MAX);

    manifest.objects[0] =
        (struct manifest_object){true, bytes, {0, 0755, "old", .header = bytes}, 2, writes};
    manifest.objects[1] = (struct manifest_object){
        false, bytes, .stage = {STAGE_SET_MODE, 0, "old", bytes, bytes, "name"}};
    manifest.objects[2] = (struct manifest_object){true, .stage = {STAGE_CREATE, .header = bytes}};
    manifest.objects[3] = (struct manifest_object){false, .stage = {STAGE_CREATE, .header = bytes}};
    writer_u16(&out, COUNT_OF(writes));
    manifest_encode(&out, &manifest);
    seed_kind(MANIFEST, writer_span(&out));
    out.size = 0;
    lease_report_encode(&out, &report);
    seed_kind(REPORT, writer_span(&out));
    out.size = 0;
    lease_recalls_encode(&out, &recalls);
    seed_kind(RECALLS, writer_span(&out));
    out.size = 0;
    room_encode(&out, &(struct room){3, 2, 1});
    seed_kind(ROOM, writer_span(&out));
}

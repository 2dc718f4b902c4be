/*
 * A spool's file: its head, its frames and their operations. Every digest is taken to be zero, and
 * seals are in clear. Input: a byte whose last bit says that the machine has rebooted, and the
 * file.
 */
#include "client-module/spool/spool.h"
#include "format/digest.h"
#include "fuzz/fuzz.h"
#include "fuzz/keys.h"

#include <string.h>

SUBSTITUTE(int, digest_of, struct span bytes, uint8_t out[DIGEST_BYTES])
{
    touch(bytes);
    memset(out, 0, DIGEST_BYTES);
    return 0;
}

static struct span encoded(const struct operation *operation)
{
    struct writer out = scratch_writer(operation_room(operation));

    operation_encode(&out, operation);
    REQUIRE(writer_end(&out) == 0);
    return writer_span(&out);
}

static void check_spot(const struct spot *spot)
{
    const char *name = spot_name(spot);

    REQUIRE(!*spot->path || (*spot->path == '/' && spot->path[spot->anchor_end] == '/'));
    REQUIRE(!strstr(spot->path, "/../") && !strstr(spot->path, "//"));
    REQUIRE(!name || (*name && strlen(name) <= NAME_MAX && strcmp(name, "..") != 0));
}

static void check_operation(const struct operation *operation)
{
    static struct operation again;
    const struct span once = encoded(operation);

    check_spot(&operation->from);
    check_spot(&operation->to);
    REQUIRE(operation_decode(once, &again) == 0 && span_equal(encoded(&again), once));
}

int fuzz_one(struct span input)
{
    const struct keyring *keyring = fuzz_volume()->keyring;
    struct reader in = reader_of(scratch_copy(input));
    const bool after_reboot = take_u8(&in) & 1;
    struct spool spool = {.fd = -1};
    struct spool_survey survey;
    uint64_t count = 0;
    int failure = 0;

    TRY(spool_head_decode(&in, &spool.head));
    TRY(spool_survey(keyring, &spool.head, in.rest, after_reboot, &survey));
    REQUIRE(survey.sound.size <= in.rest.size);
    SCOPED(spool_cursor_close) struct spool_cursor cursor = {&spool, keyring, .in = in};

    /* As `spool save` does, which goes on past damage. */
    for (int more; (more = spool_next(&cursor, 0));) {
        REQUIRE(more > 0 || more == -EBADMSG);
        if (more > 0)
            check_operation(&cursor.operation);
        count += more > 0;
        failure = more < 0 ? more : failure;
    }
    return failure ?: count && survey.sound.size == in.rest.size ? 0 : -ENODATA;
}

static void add_frame(struct writer *out, const struct spool_head *head, struct spool_frame frame,
                      struct span plain)
{
    REQUIRE(spool_frame_seal(fuzz_volume()->keyring, head, frame, plain,
                             writer_claim(out, plain.size + SPOOL_FRAME_OVERHEAD_BYTES)) == 0);
}

void fuzz_prepare(void)
{
    static const struct spot spot = {"/folder/file", 7,    "anchor", {2, "fh"},
                                     S_IFREG | 0644, "id", .size = 5};
    static struct operation operation;
    const struct span bytes = span_of_text("bytes");
    const struct spool_head head = {"file id", "volume",       1,           2,     3,    4,
                                    "boot",    FUZZ_PRINCIPAL, ".conflict", bytes, bytes};

    for (enum operation_kind kind = 0; kind <= OPERATION_RENAME; kind++) {
        struct writer out = scratch_writer(4096);

        operation = (struct operation){kind, 5, spot, spot, .write.change.fields = STORE_MODE};
        if (kind == OPERATION_WRITE)
            operation.write.extents[operation.write.extent_count++] =
                (struct store_extent){10, bytes, (const uint8_t *)"\1\0\1\0\1"};
        else
            operation.write.change.xattrs[operation.write.change.xattr_count++] =
                (struct store_xattr){"user.name", .value = bytes};
        REQUIRE(spool_head_encode(&out, &head) == 0);
        add_frame(&out, &head, (struct spool_frame){FRAME_OPERATION, .serial = 3},
                  encoded(&operation));
        add_frame(&out, &head, (struct spool_frame){FRAME_DELIVERED, .serial = 3}, span_of("", 0));
        seed_kind(0, writer_span(&out));
    }
}

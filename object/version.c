#include "object/version.h"

#include "format/digest.h"
#include "object/extensions.h"

#include <string.h>
#include <sys/param.h>
#include <sys/sysmacros.h>

enum {
    ERA_SHIFT = 28,
    EXTENSIONS_STEP_BYTES = 128,
};

struct seal_scope version_scope(const struct header *header)
{
    return (struct seal_scope){SEAL_HEADER, header->epoch, header->object_id,
                               header->generation >> ERA_SHIFT};
}

struct wrapping version_name_wrapping(const struct version *version)
{
    return (struct wrapping){version->epoch, version->has_lineage ? version->object_id : NULL};
}

static int decode_time(struct reader *in, struct timespec *out)
{
    uint64_t seconds;
    uint32_t nanoseconds;

    TRY(reader_u64(in, &seconds));
    TRY(reader_u32(in, &nanoseconds));
    *out = (struct timespec){(time_t)seconds, nanoseconds};
    return nanoseconds < 1000000000 ? 0 : VERDICT_DAMAGED;
}

static void encode_time(struct writer *out, struct timespec time)
{
    writer_u64(out, time.tv_sec);
    writer_u32(out, time.tv_nsec);
}

static bool mode_is_known(mode_t mode)
{
    return mode <= UINT16_MAX &&
           (S_ISREG(mode) || S_ISDIR(mode) || S_ISLNK(mode) || S_ISFIFO(mode) || S_ISSOCK(mode) ||
            S_ISCHR(mode) || S_ISBLK(mode));
}

static int decode_meta(struct span plain, struct meta *out)
{
    struct reader in = reader_of(plain);
    uint32_t links;
    uint32_t device_major;
    uint32_t device_minor;
    uint64_t size;

    TRY(reader_u32(&in, &out->stat.st_mode));
    TRY(reader_u32(&in, &out->stat.st_uid));
    TRY(reader_u32(&in, &out->stat.st_gid));
    TRY(reader_u32(&in, &links));
    TRY(reader_u32(&in, &device_major));
    TRY(reader_u32(&in, &device_minor));
    TRY(reader_u64(&in, &size));
    TRY(decode_time(&in, &out->stat.st_atim));
    TRY(decode_time(&in, &out->stat.st_mtim));
    TRY(decode_time(&in, &out->stat.st_ctim));
    if (!mode_is_known(out->stat.st_mode) || size > INT64_MAX)
        return VERDICT_DAMAGED;
    out->stat.st_nlink = links;
    out->stat.st_rdev = makedev(device_major, device_minor);
    out->stat.st_size = (off_t)size;
    if (S_ISDIR(out->stat.st_mode))
        TRY(reader_copy(&in, out->name_key, sizeof out->name_key));
    if (in.rest.size)
        TRY(extensions_unpad(in.rest, &out->extensions));
    return extensions_check(out->extensions);
}

static void encode_meta(struct writer *out, const struct meta *meta)
{
    writer_u32(out, meta->stat.st_mode);
    writer_u32(out, meta->stat.st_uid);
    writer_u32(out, meta->stat.st_gid);
    writer_u32(out, meta->stat.st_nlink);
    writer_u32(out, major(meta->stat.st_rdev));
    writer_u32(out, minor(meta->stat.st_rdev));
    writer_u64(out, meta->stat.st_size);
    encode_time(out, meta->stat.st_atim);
    encode_time(out, meta->stat.st_mtim);
    encode_time(out, meta->stat.st_ctim);
    if (S_ISDIR(meta->stat.st_mode))
        writer_copy(out, meta->name_key, sizeof meta->name_key);
    if (meta->extensions.size)
        extensions_pad(out, meta->extensions,
                       roundup(sizeof(uint32_t) + meta->extensions.size, EXTENSIONS_STEP_BYTES));
}

/* stored is the whole header, and plain is what its sealed part holds. */
static int version_new(const struct header *header, struct span stored, struct span plain,
                       struct version **out)
{
    size_t footprint = sizeof(struct version) + stored.size + plain.size;
    size_t clear_bytes = stored.size - plain.size - SEAL_OVERHEAD_BYTES;
    AUTO_FREE struct version *version = calloc(1, footprint);
    struct reservation reservation;

    if (!version)
        return -ENOMEM;
    memcpy(version->bytes, stored.data, stored.size);
    memcpy(version->bytes + stored.size, plain.data, plain.size);
    TRY(decode_meta(span_of(version->bytes + stored.size, plain.size), &version->meta));
    if (S_ISREG(version->meta.stat.st_mode) &&
        layout_blocks_for(version->meta.stat.st_size) != header->blocks)
        return VERDICT_DAMAGED;
    TRY(digest_of(stored, version->digest));
    version->references = 1;
    version->stored = span_of(version->bytes, stored.size);
    memcpy(version->object_id, header->object_id, OBJECT_ID_BYTES);
    version->generation = header->generation;
    version->blocks = header->blocks;
    for (unsigned i = 0; i < header->key_count; i++)
        version->live_blocks += header->keys[i].live;
    extensions_reservation(version->meta.extensions, &reservation);
    version->reserved_blocks = MIN(reservation.unwritten, header->blocks);
    version->writer_id = header->writers[0].id;
    version->head = header->head;
    version->epoch = header->epoch;
    version->oldest_epoch = header_oldest_epoch(header);
    version->has_sealed_ranges = header->has_sealed_ranges;
    version->has_compressed_runs = header->has_compressed_runs;
    version->has_seal_marks = header->seals.count;
    version->seals_hold = !header->seals.count;
    version->has_lineage = header->has_lineage;
    version->spill_bytes = header->spill_bytes;
    version->top =
        version->bytes + clear_bytes - (size_t)layout_top_count(header->blocks) * ENTRY_BYTES;
    version->footprint = footprint;
    *out = TAKE(version);
    return 0;
}

bool version_is(const struct version *version, struct expected expected)
{
    const mode_t type = version->meta.stat.st_mode & S_IFMT;

    return (!expected.id || memcmp(version->object_id, expected.id, OBJECT_ID_BYTES) == 0) &&
           (!expected.type || type == expected.type) &&
           (!expected.stored_as || S_ISDIR(type) == (expected.stored_as == STORED_AS_DIRECTORY));
}

int version_accept(const struct keyring *keyring, struct span stored, struct expected expected,
                   struct version **out)
{
    const struct volume_facts facts = keyring_facts(keyring);
    AUTO(version_release) struct version *version = NULL;
    uint8_t plain[HEADER_BYTES_MAX];
    struct header header;
    struct span sealed;

    TRY(header_decode(stored, &header, &sealed));
    if (memcmp(header.volume_id, facts.volume_id, VOLUME_ID_BYTES) != 0 ||
        header.suite != facts.suite)
        return VERDICT_DAMAGED;
    const int result = keyring_open(keyring, version_scope(&header),
                                    span_of(stored.data, stored.size - sealed.size), sealed, plain);

    /* By now the ring has looked for a later record. */
    if (result == VERDICT_DAMAGED && header.epoch > keyring_facts(keyring).epoch)
        return VERDICT_LATER_EPOCH;
    TRY(result);
    TRY(version_new(&header, stored, span_of(plain, sealed.size - SEAL_OVERHEAD_BYTES), &version));
    if (!version_is(version, expected))
        return VERDICT_MISPLACED;
    *out = TAKE(version);
    return 0;
}

int version_seal(const struct keyring *keyring, const struct header *header,
                 const struct meta *meta, struct version **out)
{
    uint8_t stored_bytes[HEADER_BYTES_MAX];
    uint8_t plain_bytes[HEADER_BYTES_MAX];
    struct writer stored = writer_of(stored_bytes, sizeof stored_bytes);
    struct writer plain = writer_of(plain_bytes, sizeof plain_bytes);
    struct span clear;
    uint8_t *sealed;

    header_encode(&stored, header);
    clear = writer_span(&stored);
    encode_meta(&plain, meta);
    sealed = writer_claim(&stored, plain.size + SEAL_OVERHEAD_BYTES);
    TRY(writer_end(&plain));
    TRY(writer_end(&stored));
    TRY(keyring_seal(keyring, version_scope(header), clear, writer_span(&plain), sealed));
    return version_new(header, writer_span(&stored), writer_span(&plain), out);
}

struct version *version_hold(struct version *version)
{
    version->references++;
    return version;
}

void version_release(struct version *version)
{
    if (--version->references == 0)
        free(version);
}

void version_header(const struct version *version, struct header *out)
{
    struct span sealed;

    if (header_decode(version->stored, out, &sealed) < 0)
        abort(); /* it decoded when the version was made */
}

bool version_equal(const struct version *a, const struct version *b)
{
    return memcmp(a->digest, b->digest, DIGEST_BYTES) == 0;
}

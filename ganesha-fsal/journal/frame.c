#include "ganesha-fsal/journal/frame.h"

#include <string.h>
#include <xxhash.h>

#define MAGIC "RTNFSLOG"

DEFINE_AUTO(XXH3_state_t, XXH3_freeState)

void log_head_encode(struct writer *out, const struct log_head *head)
{
    writer_copy(out, MAGIC, strlen(MAGIC));
    writer_u16(out, LOG_VERSION);
    writer_u64(out, head->salt);
    writer_opaque(out, head->root);
    writer_u64(out, XXH3_64bits(out->data, out->size));
}

int log_head_decode(struct span file, struct log_head *out)
{
    struct reader in = reader_of(file);
    struct span magic;
    uint16_t version;
    uint64_t checksum;

    TRY(reader_span(&in, strlen(MAGIC), &magic));
    TRY(reader_u16(&in, &version));
    if (!span_equal(magic, span_of_text(MAGIC)))
        return -EBADMSG;
    if (version > LOG_VERSION)
        return -EPROTONOSUPPORT;
    TRY(reader_u64(&in, &out->salt));
    TRY(reader_opaque(&in, LOG_HANDLE_BYTES_MAX, &out->root));
    const uint64_t expected = XXH3_64bits(file.data, file.size - in.rest.size);
    TRY(reader_u64(&in, &checksum));
    return checksum == expected && file.size == LOG_BYTES ? 0 : -EBADMSG;
}

size_t frame_room(size_t payload_bytes)
{
    const size_t bytes = FRAME_PREFIX_BYTES + payload_bytes;

    return bytes + -bytes % LOG_PAGE_BYTES;
}

int frame_seal(uint64_t salt, uint64_t offset, const struct iovec *pieces, size_t count,
               uint8_t out[FRAME_PREFIX_BYTES])
{
    AUTO(XXH3_freeState) XXH3_state_t *state = XXH3_createState();
    struct writer prefix = writer_of(out, FRAME_PREFIX_BYTES);
    size_t size = 0;

    if (!state)
        return -ENOMEM;
    XXH3_64bits_reset_withSeed(state, salt ^ offset);
    for (size_t i = 0; i < count; i++) {
        XXH3_64bits_update(state, pieces[i].iov_base, pieces[i].iov_len);
        size += pieces[i].iov_len;
    }
    writer_u64(&prefix, salt);
    writer_u64(&prefix, offset);
    writer_u64(&prefix, XXH3_64bits_digest(state));
    writer_u32(&prefix, size);
    return writer_end(&prefix);
}

/* Whether a frame was begun here since the last checkpoint. Leaves the reader after its mark. */
static bool is_begun(const struct log_scan *scan, size_t offset, struct reader *in)
{
    uint64_t salt;
    uint64_t own_offset;

    *in = reader_of(span_of(scan->file.data + offset, scan->file.size - offset));
    return reader_u64(in, &salt) == 0 && salt == scan->salt && reader_u64(in, &own_offset) == 0 &&
           own_offset == offset;
}

static bool is_whole(const struct log_scan *scan, struct span *payload)
{
    struct reader in;
    uint64_t checksum;

    return scan->offset < scan->file.size && is_begun(scan, scan->offset, &in) &&
           reader_u64(&in, &checksum) == 0 && reader_opaque(&in, LOG_BYTES, payload) == 0 &&
           checksum ==
               XXH3_64bits_withSeed(payload->data, payload->size, scan->salt ^ scan->offset);
}

/* A frame is begun only once the one before it is durable. So only the last can be torn. */
static int check_tail(const struct log_scan *scan)
{
    struct reader in;

    for (size_t at = scan->offset + LOG_PAGE_BYTES; at < scan->file.size; at += LOG_PAGE_BYTES)
        if (is_begun(scan, at, &in))
            return -EBADMSG;
    return 0;
}

struct log_scan log_scan_of(struct span file, const struct log_head *head)
{
    return (struct log_scan){.file = file, .salt = head->salt, .offset = LOG_PAGE_BYTES};
}

int log_scan_next(struct log_scan *scan, struct span *record)
{
    while (!scan->frame.rest.size) {
        struct span payload;

        if (!is_whole(scan, &payload))
            return check_tail(scan);
        scan->frame = reader_of(payload);
        scan->offset += frame_room(payload.size);
    }
    TRY(reader_opaque(&scan->frame, LOG_RECORD_BYTES_MAX, record));
    return 1;
}

#include "format/stage.h"

#include "format/digest.h"
#include "format/header.h"

#include <string.h>

int stage_decode(struct span value, struct stage *out)
{
    const uint32_t known = STAGE_CREATE | STAGE_SET_MODE | STAGE_PIPELINED | STAGE_RESERVE |
                           STAGE_LEAP | STAGE_COMPRESSED;
    struct reader in = reader_of(value);

    TRY(reader_u32(&in, &out->flags));
    TRY(reader_u32(&in, &out->mode));
    TRY(reader_copy(&in, out->expected, sizeof out->expected));
    TRY(reader_opaque(&in, HEADER_BYTES_MAX, &out->header));
    out->directory = span_of(NULL, 0);
    if (in.rest.size) {
        TRY(reader_opaque(&in, STAGE_HANDLE_BYTES_MAX, &out->directory));
        TRY(out->directory.size ? reader_copy(&in, out->name, sizeof out->name) : -EBADMSG);
    }
    return (out->flags & ~known) || out->mode > 01777 ? -EBADMSG : reader_end(&in);
}

void stage_encode(struct writer *out, const struct stage *stage)
{
    writer_u32(out, stage->flags);
    writer_u32(out, stage->mode);
    writer_copy(out, stage->expected, sizeof stage->expected);
    writer_opaque(out, stage->header);
    if (!stage->directory.size)
        return;
    writer_opaque(out, stage->directory);
    writer_copy(out, stage->name, sizeof stage->name);
}

int writer_mark_of(const char *principal, struct writer_mark *out)
{
    uint8_t digest[DIGEST_BYTES];

    TRY(digest_of(span_of_text(principal), digest));
    memcpy(out->bytes, digest, sizeof out->bytes);
    return 0;
}

bool writer_mark_equal(struct writer_mark a, struct writer_mark b)
{
    return memcmp(a.bytes, b.bytes, sizeof a.bytes) == 0;
}

#include "format/listing.h"

#include "format/digest.h"

#include <string.h>
#include <sys/param.h>

int listed_describe(struct span stored, struct listed *out, struct header *header)
{
    uint8_t bytes[VOLUME_ID_BYTES + OBJECT_ID_BYTES + 256];
    struct writer identity = writer_of(bytes, sizeof bytes);
    uint8_t digest[DIGEST_BYTES];
    struct span sealed;

    TRY(header_decode(stored, header, &sealed));
    writer_copy(&identity, header->volume_id, VOLUME_ID_BYTES);
    writer_copy(&identity, header->object_id, OBJECT_ID_BYTES);
    writer_name(&identity, header->principal);
    TRY(digest_of(writer_span(&identity), digest));
    memcpy(&out->key, digest, sizeof out->key);
    TRY(digest_of(stored, digest));
    memcpy(out->digest, digest, sizeof out->digest);
    out->places = MIN(layout_body_bytes(header->blocks, header->spill_bytes) / BLOCK_BYTES, 255);
    return 0;
}

void listing_encode(struct writer *out, const struct listing_page *page)
{
    writer_u8(out, page->is_partial);
    writer_name(out, page->cursor);
    for (const struct listed *item = page->items; item < page->items + page->count; item++) {
        writer_copy(out, item->name, sizeof item->name);
        writer_u8(out, item->kind);
        if (item->kind > LISTED_DIRECTORY)
            continue;
        writer_u16(out, item->mode);
        writer_u8(out, item->places);
        writer_copy(out, &item->key, sizeof item->key);
        writer_copy(out, item->digest, sizeof item->digest);
    }
}

static int read_item(struct reader *in, struct listed *out)
{
    uint8_t kind;

    *out = (struct listed){0};
    TRY(reader_copy(in, out->name, sizeof out->name));
    TRY(reader_u8(in, &kind));
    out->kind = kind;
    if (kind > LISTED_DIRECTORY)
        return kind > LISTED_DAMAGED ? -EBADMSG : 0;
    TRY(reader_u16(in, &out->mode));
    TRY(reader_u8(in, &out->places));
    TRY(reader_copy(in, &out->key, sizeof out->key));
    TRY(reader_copy(in, out->digest, sizeof out->digest));
    return out->mode > LISTED_MODE_MAX ? -EBADMSG : 0;
}

int listing_decode(struct span value, struct listing_page *out)
{
    struct reader in = reader_of(value);
    uint8_t is_partial;

    TRY(reader_u8(&in, &is_partial));
    TRY(reader_name(&in, out->cursor));
    out->is_partial = is_partial;
    for (out->count = 0; in.rest.size && out->count < LISTED_MAX; out->count++)
        TRY(read_item(&in, &out->items[out->count]));
    return is_partial > 1 ? -EBADMSG : reader_end(&in);
}

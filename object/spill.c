#include "object/spill.h"

#include "format/digest.h"
#include "object/extensions.h"

/* The epoch and era come first, so that a spill can outlast the header that it was made with. */
enum {
    PREFIX_BYTES = 8,
    OVERHEAD_BYTES = PREFIX_BYTES + SEAL_OVERHEAD_BYTES,
};

int spill_seal(const struct keyring *keyring, struct header *header, struct span list,
               struct page **stored, struct page **padded)
{
    size_t size = layout_blocks_for(OVERHEAD_BYTES + sizeof(uint32_t) + list.size) * BLOCK_BYTES;
    AUTO(page_release) struct page *sealed = page_new(size);
    AUTO(page_release) struct page *plain = page_new(size - OVERHEAD_BYTES);
    struct seal_scope scope = version_scope(header);
    struct writer prefix;
    struct writer out;

    if (!sealed || !plain)
        return -ENOMEM;
    scope.purpose = SEAL_SPILL;
    prefix = writer_of(sealed->data, PREFIX_BYTES);
    writer_u32(&prefix, scope.epoch);
    writer_u32(&prefix, scope.era);
    out = writer_of(plain->data, plain->size);
    extensions_pad(&out, list, plain->size);
    TRY(keyring_seal(keyring, scope, writer_span(&prefix), writer_span(&out),
                     sealed->data + PREFIX_BYTES));
    TRY(digest_of(span_of(sealed->data, size), header->spill_digest));
    header->spill_bytes = size;
    *stored = TAKE(sealed);
    *padded = TAKE(plain);
    return 0;
}

int spill_open(const struct keyring *keyring, const struct header *header, struct span stored,
               struct page **padded)
{
    AUTO(page_release) struct page *plain = NULL;
    struct seal_scope scope = {.purpose = SEAL_SPILL, .object_id = header->object_id};
    struct reader in = reader_of(stored);
    uint8_t digest[DIGEST_BYTES];
    struct span list;

    TRY(digest_of(stored, digest));
    if (stored.size < OVERHEAD_BYTES || memcmp(digest, header->spill_digest, DIGEST_BYTES) != 0)
        return VERDICT_DAMAGED;
    TRY(reader_u32(&in, &scope.epoch));
    TRY(reader_u32(&in, &scope.era));
    plain = page_new(stored.size - OVERHEAD_BYTES);
    if (!plain)
        return -ENOMEM;
    TRY(keyring_open(keyring, scope, span_of(stored.data, PREFIX_BYTES), in.rest, plain->data));
    TRY(extensions_unpad(span_of(plain->data, plain->size), &list));
    TRY(extensions_check(list));
    *padded = TAKE(plain);
    return 0;
}

#include "object/sealed.h"

#include "format/digest.h"
#include "object/extensions.h"

#include <string.h>
#include <sys/param.h>

static int decode_statement(struct reader *in, struct sealed_key *out)
{
    char name[256];
    uint8_t replaced;

    out->statement = in->rest;
    TRY(reader_u64(in, &out->made_first));
    TRY(reader_u64(in, &out->made_end));
    TRY(reader_u64(in, &out->id));
    TRY(reader_u8(in, &replaced));
    TRY(reader_span(in, (size_t)replaced * DIGEST_BYTES, &out->replaces));
    TRY(reader_name(in, out->owner));
    TRY(reader_name(in, out->heir));
    TRY(reader_u8(in, &out->reader_count));
    out->readers = in->rest;
    for (unsigned i = 0; i < out->reader_count; i++)
        TRY(reader_name(in, name));
    out->readers.size -= in->rest.size;
    out->statement.size -= in->rest.size;
    return *out->owner && out->reader_count <= SEALED_READERS_MAX ? 0 : VERDICT_DAMAGED;
}

int sealed_decode(struct span value, struct sealed_key *out)
{
    struct reader in = reader_of(value);
    struct span author;
    uint16_t count;

    TRY(reader_u64(&in, &out->first));
    TRY(reader_u64(&in, &out->end));
    TRY(reader_u8(&in, &out->number));
    TRY(reader_u8(&in, &out->state));
    TRY(decode_statement(&in, out));
    TRY(reader_span(&in, PUBLIC_KEY_BYTES, &author));
    TRY(reader_u16(&in, &count));
    TRY(reader_span(&in, (size_t)count * SEALED_WRAP_BYTES, &out->wraps));
    out->author = author.data;
    if (out->made_first > out->first || out->first >= out->end || out->end > out->made_end ||
        out->made_end > BLOCKS_MAX || out->number > ENTRY_RANGE_MAX || out->state < SEALED_DONE ||
        out->state > SEALED_FORMER || (!out->number && out->state != SEALED_CONVERTING) ||
        count > SEALED_WRAPS_MAX)
        return VERDICT_DAMAGED;
    return reader_end(&in);
}

void sealed_encode_statement(struct writer *out, const struct sealed_key *key)
{
    writer_u64(out, key->made_first);
    writer_u64(out, key->made_end);
    writer_u64(out, key->id);
    writer_u8(out, key->replaces.size / DIGEST_BYTES);
    writer_copy(out, key->replaces.data, key->replaces.size);
    writer_name(out, key->owner);
    writer_name(out, key->heir);
    writer_u8(out, key->reader_count);
    writer_copy(out, key->readers.data, key->readers.size);
}

void sealed_encode(struct writer *out, const struct sealed_key *key)
{
    writer_u64(out, key->first);
    writer_u64(out, key->end);
    writer_u8(out, key->number);
    writer_u8(out, key->state);
    sealed_encode_statement(out, key);
    writer_copy(out, key->author, PUBLIC_KEY_BYTES);
    writer_u16(out, key->wraps.size / SEALED_WRAP_BYTES);
    writer_copy(out, key->wraps.data, key->wraps.size);
}

int sealed_next(struct reader *list, struct sealed_key *out)
{
    struct span value;
    int found = extensions_next_sealed(list, &value);

    if (found > 0)
        TRY(sealed_decode(value, out));
    return found;
}

int sealed_digest(struct span list, uint8_t out[DIGEST_BYTES])
{
    uint8_t pair[2][DIGEST_BYTES] = {0};
    struct reader in = reader_of(list);
    struct span value;

    memset(out, 0, DIGEST_BYTES);
    while (extensions_next_sealed(&in, &value) > 0) {
        memcpy(pair[0], out, DIGEST_BYTES);
        TRY(digest_of(value, pair[1]));
        TRY(digest_of(span_of(pair, sizeof pair), out));
    }
    return 0;
}

bool sealed_has_reader(const struct sealed_key *key, const char *principal)
{
    char name[256];

    for (struct reader in = reader_of(key->readers); reader_name(&in, name) == 0;)
        if (strcmp(name, principal) == 0)
            return true;
    return false;
}

bool sealed_has_party(const struct sealed_key *key, const char *principal)
{
    return *principal && (strcmp(key->owner, principal) == 0 || strcmp(key->heir, principal) == 0 ||
                          sealed_has_reader(key, principal));
}

static const uint8_t *own_wrap(const struct keyring *keyring, const struct sealed_key *key)
{
    for (size_t at = 0; at < key->wraps.size; at += SEALED_WRAP_BYTES)
        if (keyring_holds(keyring, key->wraps.data + at))
            return key->wraps.data + at;
    return NULL;
}

bool sealed_is_mine(const struct keyring *keyring, const struct sealed_key *key)
{
    return own_wrap(keyring, key) != NULL;
}

enum {
    CONTEXT_BYTES = OBJECT_ID_BYTES + 1 + DIGEST_BYTES,
    STATEMENT_BYTES_MAX = 256 * SEALED_READERS_MAX + DIGEST_BYTES * SEALED_REPLACES_MAX + 1024,
    WRAPS_BYTES_MAX = SEALED_WRAPS_MAX * SEALED_WRAP_BYTES,
};

static int context_of(const uint8_t *object_id, const struct sealed_key *key,
                      uint8_t out[CONTEXT_BYTES])
{
    memcpy(out, object_id, OBJECT_ID_BYTES);
    out[OBJECT_ID_BYTES] = key->number;
    return digest_of(key->statement, out + OBJECT_ID_BYTES + 1);
}

int sealed_find_author(const struct keyring *keyring, const uint8_t *public_key, struct peer *out)
{
    int result = keyring_find_peer(keyring, public_key, out);

    if (result == -ENOENT || (result == 0 && out->is_unvouched)) { /* by an old record, perhaps */
        TRY(keyring_refresh(keyring));
        result = keyring_find_peer(keyring, public_key, out);
    }
    return result == -ENOENT || (result == 0 && out->is_unvouched) ? VERDICT_DAMAGED : result;
}

int sealed_unwrap(const struct keyring *keyring, const uint8_t *object_id,
                  const struct sealed_key *key, struct secret **out)
{
    const uint8_t *wrap = own_wrap(keyring, key);
    uint8_t context[CONTEXT_BYTES];
    struct peer author;

    TRY(keyring_check(keyring));
    if (!wrap)
        return VERDICT_SEALED;
    TRY(sealed_find_author(keyring, key->author, &author));
    if (strcmp(author.principal, key->owner) != 0)
        return VERDICT_DAMAGED;
    TRY(context_of(object_id, key, context));
    return keyring_unwrap_from(
        keyring, (struct peer_route){key->author, wrap, span_of(context, sizeof context)},
        wrap + PUBLIC_KEY_BYTES, out);
}

static int wrap_to(const struct keyring *keyring, const uint8_t *object_id,
                   const struct sealed_key *key, const struct secret *secret,
                   const uint8_t *receiver, struct writer *out)
{
    uint8_t wrapped[WRAPPED_KEY_BYTES];
    uint8_t context[CONTEXT_BYTES];

    TRY(context_of(object_id, key, context));
    TRY(keyring_wrap_for(
        keyring, (struct peer_route){key->author, receiver, span_of(context, sizeof context)},
        secret, wrapped));
    writer_copy(out, receiver, PUBLIC_KEY_BYTES);
    writer_copy(out, wrapped, sizeof wrapped);
    return 0;
}

/* Wraps are made in the order of the slots. */
int sealed_put_wrapped(const struct keyring *keyring, const uint8_t *object_id,
                       struct sealed_key key, const struct secret *secret, struct writer *out)
{
    AUTO_FREE uint8_t *room = malloc(STATEMENT_BYTES_MAX + WRAPS_BYTES_MAX);
    AUTO_FREE struct peer *slots = NULL;
    size_t count;

    if (!room)
        return -ENOMEM;
    struct writer statement = writer_of(room, STATEMENT_BYTES_MAX);
    struct writer wraps = writer_of(room + STATEMENT_BYTES_MAX, WRAPS_BYTES_MAX);

    TRY(keyring_peers(keyring, &slots, &count));
    sealed_encode_statement(&statement, &key);
    key.statement = writer_span(&statement);
    for (const struct peer *slot = slots; slot < slots + count; slot++)
        if (sealed_has_party(&key, slot->principal))
            TRY(wrap_to(keyring, object_id, &key, secret, slot->public_key, &wraps));
    if (writer_end(&wraps) < 0)
        return -E2BIG;
    key.wraps = writer_span(&wraps);
    /* Otherwise the record has changed under the mount, and the owner would be shut out. */
    if (!sealed_is_mine(keyring, &key))
        return -EKEYREVOKED;
    extensions_put_sealed(out, &key);
    return 0;
}

static bool covers(const struct sealed_key *key, uint64_t block)
{
    return key->first <= block && block < key->end;
}

/*
 * Otherwise a key holder could list a key of their own, or an old one, as a range's newest, and
 * wait for a reader to carry the blocks over to it. A key that lies about itself opens no block.
 */
static bool may_succeed(const struct sealed_key *new, const struct sealed_key *old)
{
    uint8_t digest[DIGEST_BYTES];

    if (digest_of(old->statement, digest) < 0)
        return false;
    for (size_t at = 0; at < new->replaces.size; at += DIGEST_BYTES)
        if (memcmp(new->replaces.data + at, digest, DIGEST_BYTES) == 0)
            return strcmp(new->owner, old->owner) == 0 || strcmp(new->owner, old->heir) == 0;
    return false;
}

int sealed_for_writing(struct span list, uint64_t block, struct sealed_key *out, uint64_t *end)
{
    struct reader in = reader_of(list);
    struct sealed_key each;
    bool found = false;

    *end = BLOCKS_MAX;
    while (sealed_next(&in, &each) > 0) {
        if (each.end > block)
            *end = MIN(*end, each.first > block ? each.first : each.end);
        if (!covers(&each, block) || each.state == SEALED_FORMER)
            continue;
        if (found)
            return VERDICT_DAMAGED;
        *out = each;
        found = true;
    }
    for (in = reader_of(list); sealed_next(&in, &each) > 0;)
        if (covers(&each, block) && each.state == SEALED_FORMER &&
            !(found && may_succeed(out, &each)))
            return VERDICT_DAMAGED;
    return found;
}

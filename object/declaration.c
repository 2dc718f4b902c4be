#include "object/declaration.h"

#include "format/digest.h"
#include "object/extensions.h"
#include "object/sealed.h"

#include <string.h>
#include <sys/param.h>

enum {
    SEEN_BYTES = 8 + 4,
    STRETCH_BYTES = 8 + 8 + SEAL_DIGEST_BYTES + 8,
    MESSAGE_BYTES = OBJECT_ID_BYTES + DIGEST_BYTES,
};

/* The spans borrow from the list. */
struct declaration {
    struct seal_mark mark;
    struct span body;  /* what the mark and the attestation cover */
    struct span seen;  /* the owner and serial of each mark that it was built on */
    struct span held;  /* stretches, each with its statement's digest */
    struct span taken; /* stretches, each with the digest of the declaration that offered it */
    struct span author;
    struct span attestation;
    struct span whole;
};

struct stretch {
    uint64_t first;
    uint64_t end;
    uint8_t digest[SEAL_DIGEST_BYTES];
    uint64_t heir; /* zero if it is not on offer */
};

/* A key that new blocks take. */
struct live_key {
    struct stretch stretch;
    uint64_t owner;
};

/* A list of extensions, as far as seals go. */
struct survey {
    const struct seal_marks *marks;
    struct declaration declarations[SEAL_MARKS_MAX]; /* one for each mark */
    struct live_key *keys;
    size_t key_count;
    bool has_any_key;
};

static void survey_clear(struct survey *survey)
{
    free(survey->keys);
}

static int short_digest(struct span data, uint8_t out[SEAL_DIGEST_BYTES])
{
    uint8_t digest[DIGEST_BYTES];

    TRY(digest_of(data, digest));
    memcpy(out, digest, SEAL_DIGEST_BYTES);
    return 0;
}

static int decode_rows(struct reader *in, size_t row_bytes, struct span *out)
{
    TRY(reader_opaque(in, EXTENSIONS_BYTES_MAX, out));
    return out->size % row_bytes ? VERDICT_DAMAGED : 0;
}

static int decode(struct span value, struct declaration *out)
{
    struct reader in = reader_of(value);

    TRY(reader_u64(&in, &out->mark.owner));
    TRY(reader_u32(&in, &out->mark.serial));
    TRY(decode_rows(&in, SEEN_BYTES, &out->seen));
    TRY(decode_rows(&in, STRETCH_BYTES, &out->held));
    TRY(decode_rows(&in, STRETCH_BYTES, &out->taken));
    out->body = span_of(value.data, value.size - in.rest.size);
    out->whole = value;
    TRY(reader_span(&in, PUBLIC_KEY_BYTES, &out->author));
    TRY(decode_rows(&in, ATTESTATION_ROW_BYTES, &out->attestation));
    TRY(reader_end(&in));
    return short_digest(out->body, out->mark.digest);
}

static bool next_stretch(struct reader *in, struct stretch *out)
{
    return reader_u64(in, &out->first) == 0 && reader_u64(in, &out->end) == 0 &&
           reader_copy(in, out->digest, sizeof out->digest) == 0 && reader_u64(in, &out->heir) == 0;
}

static void put_stretch(struct writer *out, const struct stretch *stretch)
{
    writer_u64(out, stretch->first);
    writer_u64(out, stretch->end);
    writer_copy(out, stretch->digest, sizeof stretch->digest);
    writer_u64(out, stretch->heir);
}

/* One that no mark names is passed over: repair copies a list to a file that has none. */
static int find_declarations(struct span list, struct survey *out)
{
    const struct seal_marks *marks = out->marks;
    struct span value;

    for (struct reader in = reader_of(list); extensions_next_declaration(&in, &value) > 0;) {
        struct declaration each;

        TRY(decode(value, &each));
        if (seal_marks_have(marks, &each.mark))
            out->declarations[seal_marks_find(marks, each.mark.owner) - marks->all] = each;
    }
    for (unsigned i = 0; i < marks->count; i++)
        if (!out->declarations[i].whole.size)
            return VERDICT_SEAL_LOST;
    return 0;
}

static int find_keys(struct span list, struct survey *out)
{
    struct sealed_key key;

    /* A key takes more room in the list than its public key alone. */
    out->keys = calloc(list.size / PUBLIC_KEY_BYTES + 1, sizeof *out->keys);
    if (!out->keys)
        return -ENOMEM;
    for (struct reader in = reader_of(list); sealed_next(&in, &key) > 0;) {
        out->has_any_key = true;
        if (key.state == SEALED_FORMER || !key.number)
            continue;
        struct live_key *live = &out->keys[out->key_count++];

        live->stretch = (struct stretch){key.first, .end = key.end};
        TRY(short_digest(key.statement, live->stretch.digest));
        TRY(seal_owner_of(key.owner, &live->owner));
        TRY(*key.heir ? seal_owner_of(key.heir, &live->stretch.heir) : 0);
    }
    return 0;
}

static bool has_digest(const struct stretch *stretch, const uint8_t *digest)
{
    return memcmp(stretch->digest, digest, SEAL_DIGEST_BYTES) == 0;
}

/* Returns whether it covers the block. If not, it ends the gap at *end no later than it starts. */
static bool meets(const struct stretch *stretch, uint64_t block, uint64_t *end)
{
    if (stretch->end <= block)
        return false;
    *end = MIN(*end, stretch->first > block ? stretch->first : stretch->end);
    return stretch->first <= block;
}

/* These two lower *end to where their answer may change. */

static bool has_key(const struct survey *survey, const struct stretch *held, uint64_t block,
                    uint64_t *end)
{
    bool found = false;

    for (const struct live_key *key = survey->keys; key < survey->keys + survey->key_count; key++)
        found |= has_digest(&key->stretch, held->digest) && meets(&key->stretch, block, end);
    return found;
}

static bool is_taken(const struct survey *survey, const struct declaration *giver,
                     const struct stretch *held, uint64_t block, uint64_t *end)
{
    const struct seal_mark *heir = held->heir ? seal_marks_find(survey->marks, held->heir) : NULL;
    struct stretch taken;
    bool found = false;

    if (!heir)
        return false;
    for (struct reader in = reader_of(survey->declarations[heir - survey->marks->all].taken);
         next_stretch(&in, &taken);)
        found |= has_digest(&taken, giver->mark.digest) && meets(&taken, block, end);
    return found;
}

/* A giver's next declaration leaves out what was taken, and so must never stand without the heir's.
 */
static bool has_what_it_saw(const struct survey *survey, const struct declaration *declaration)
{
    uint64_t owner;
    uint32_t serial;

    for (struct reader in = reader_of(declaration->seen);
         reader_u64(&in, &owner) == 0 && reader_u32(&in, &serial) == 0;) {
        const struct seal_mark *mark = seal_marks_find(survey->marks, owner);

        if (!mark || mark->serial < serial)
            return false;
    }
    return true;
}

static bool has_all_its_keys(const struct survey *survey, const struct declaration *declaration)
{
    struct stretch held;

    for (struct reader in = reader_of(declaration->held); next_stretch(&in, &held);) {
        for (uint64_t block = held.first, end; block < held.end; block = end) {
            end = held.end;
            const bool is_there = has_key(survey, &held, block, &end);

            if (is_there == is_taken(survey, declaration, &held, block, &end))
                return false;
        }
    }
    return true;
}

/* The keys of an owner who has no mark are as the first release left them. */
static bool is_declared(const struct survey *survey, const struct live_key *key)
{
    const struct seal_mark *mark = seal_marks_find(survey->marks, key->owner);
    struct stretch held;

    if (!mark)
        return true;
    for (struct reader in = reader_of(survey->declarations[mark - survey->marks->all].held);
         next_stretch(&in, &held);)
        if (has_digest(&held, key->stretch.digest) && held.first <= key->stretch.first &&
            key->stretch.end <= held.end)
            return true;
    return false;
}

int declarations_match(const struct header *header, struct span list)
{
    SCOPED(survey_clear) struct survey survey = {.marks = &header->seals};

    TRY(find_declarations(list, &survey));
    TRY(find_keys(list, &survey));
    for (unsigned i = 0; i < header->seals.count; i++)
        if (!has_what_it_saw(&survey, &survey.declarations[i]) ||
            !has_all_its_keys(&survey, &survey.declarations[i]))
            return VERDICT_SEAL_LOST;
    for (size_t i = 0; i < survey.key_count; i++)
        if (!is_declared(&survey, &survey.keys[i]))
            return VERDICT_SEAL_LOST;
    return survey.has_any_key == header->has_sealed_ranges ? 0 : VERDICT_SEAL_LOST;
}

static int message_of(const struct header *header, struct span body, uint8_t out[MESSAGE_BYTES])
{
    memcpy(out, header->object_id, OBJECT_ID_BYTES);
    return digest_of(body, out + OBJECT_ID_BYTES);
}

static int authenticate(const struct keyring *keyring, const struct header *header,
                        const struct declaration *declaration)
{
    uint8_t message[MESSAGE_BYTES];
    struct peer author;
    uint64_t owner;

    TRY(sealed_find_author(keyring, declaration->author.data, &author));
    TRY(seal_owner_of(author.principal, &owner));
    if (owner != declaration->mark.owner)
        return VERDICT_DAMAGED;
    TRY(message_of(header, declaration->body, message));
    return keyring_check_attestation(keyring, author.public_key, span_of(message, sizeof message),
                                     declaration->attestation);
}

int declarations_authenticate(const struct keyring *keyring, const struct header *header,
                              struct span list, const struct seal_marks *known)
{
    struct survey survey = {.marks = &header->seals};
    bool is_unaddressed = false;

    TRY(find_declarations(list, &survey));
    for (unsigned i = 0; i < header->seals.count; i++) {
        if (seal_marks_have(known, &header->seals.all[i]))
            continue;
        const int result = authenticate(keyring, header, &survey.declarations[i]);

        is_unaddressed |= result == -ENOENT;
        if (result < 0 && result != -ENOENT)
            return result == VERDICT_DAMAGED ? VERDICT_SEAL_LOST : result;
    }
    return is_unaddressed ? VERDICT_SEALED : 0;
}

static void put_seen(const struct survey *survey, uint64_t owner, struct writer *out)
{
    for (unsigned i = 0; i < survey->marks->count; i++) {
        if (survey->marks->all[i].owner == owner)
            continue;
        writer_u64(out, survey->marks->all[i].owner);
        writer_u32(out, survey->marks->all[i].serial);
    }
}

static void put_held(const struct survey *survey, uint64_t owner, struct writer *out)
{
    for (size_t i = 0; i < survey->key_count; i++)
        if (survey->keys[i].owner == owner)
            put_stretch(out, &survey->keys[i].stretch);
}

/* The list matched before the change, so what an offer lacks now is what its heir has taken. */
static void put_taken(const struct survey *survey, uint64_t owner, struct writer *out)
{
    for (unsigned i = 0; i < survey->marks->count; i++) {
        const struct declaration *giver = &survey->declarations[i];
        struct stretch taken = {0};
        struct stretch held;

        memcpy(taken.digest, giver->mark.digest, sizeof taken.digest);
        for (struct reader in = reader_of(giver->held); next_stretch(&in, &held);) {
            for (taken.first = held.first; held.heir == owner && taken.first < held.end;
                 taken.first = taken.end) {
                taken.end = held.end;
                if (!has_key(survey, &held, taken.first, &taken.end))
                    put_stretch(out, &taken);
            }
        }
    }
}

/* Writes the body, and fills in the mark's digest. */
static int put_body(const struct survey *survey, struct seal_mark *mark, struct writer rows,
                    struct writer *out)
{
    static void (*const parts[])(const struct survey *, uint64_t,
                                 struct writer *) = {put_seen, put_held, put_taken};

    writer_u64(out, mark->owner);
    writer_u32(out, mark->serial);
    for (size_t i = 0; i < COUNT_OF(parts); i++) {
        rows.size = 0;
        parts[i](survey, mark->owner, &rows);
        TRY(writer_end(&rows));
        writer_opaque(out, writer_span(&rows));
    }
    return short_digest(writer_span(out), mark->digest);
}

static int put_attestation(const struct keyring *keyring, const struct header *header,
                           struct writer rows, struct writer *out)
{
    uint8_t message[MESSAGE_BYTES];
    struct peer own;

    TRY(message_of(header, writer_span(out), message));
    TRY(keyring_own_peer(keyring, &own));
    TRY(keyring_attest(keyring, span_of(message, sizeof message), &rows));
    writer_copy(out, own.public_key, PUBLIC_KEY_BYTES);
    writer_opaque(out, writer_span(&rows));
    return writer_end(out);
}

int declaration_renew(const struct keyring *keyring, struct header *header, const char *principal,
                      struct span list, struct writer *out)
{
    SCOPED(survey_clear) struct survey survey = {.marks = &header->seals};
    AUTO_FREE uint8_t *room = malloc((size_t)2 * EXTENSIONS_BYTES_MAX);
    struct seal_mark mark;

    if (!room)
        return -ENOMEM;
    struct writer value = writer_of(room, EXTENSIONS_BYTES_MAX);
    const struct writer rows = writer_of(room + EXTENSIONS_BYTES_MAX, EXTENSIONS_BYTES_MAX);

    TRY(find_declarations(list, &survey));
    TRY(find_keys(list, &survey));
    TRY(seal_owner_of(principal, &mark.owner));
    const struct seal_mark *old = seal_marks_find(&header->seals, mark.owner);

    mark.serial = old ? old->serial + 1 : 1;
    if (!mark.serial) /* only a forger gets that far */
        return VERDICT_SEAL_LOST;
    TRY(put_body(&survey, &mark, rows, &value));
    TRY(put_attestation(keyring, header, rows, &value));
    extensions_copy_undeclared(list, out);
    for (unsigned i = 0; i < header->seals.count; i++)
        if (&header->seals.all[i] != old)
            extensions_put_declaration(out, survey.declarations[i].whole);
    extensions_put_declaration(out, writer_span(&value));
    TRY(writer_end(out));
    TRY(seal_marks_put(&header->seals, &mark));
    header->has_sealed_ranges = survey.has_any_key;
    return header->key_count > header_keys_max(header) ? -E2BIG : 0;
}

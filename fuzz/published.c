/*
 * A published ledger, with its MAC and every signature taken for good.
 * Input, in parts: a head as text, an index, and its segments, whose digests are made to fit.
 */
#include "client-module/published/head.h"
#include "client-module/published/merge.h"
#include "format/digest.h"
#include "fuzz/fuzz.h"
#include "fuzz/keys.h"
#include "keymgmt/era_signing.h"

#include <string.h>

SUBSTITUTE(bool, digest_equal, const uint8_t *a, const uint8_t *b, size_t size)
{
    touch(span_of(a, size));
    touch(span_of(b, size));
    return true;
}

/* A merge changes the answer to no look-up, but for dropping what is gone. */
static int check_merged(struct span entries, void *edition)
{
    REQUIRE(published_check_entries(entries) == 0);
    for (size_t i = 0; i < entries.size / PUBLISHED_ENTRY_BYTES; i++) {
        const struct published_entry merged = published_entry_at(entries, i);
        struct published_entry found;

        REQUIRE(edition_find(edition, merged.id, &found) == 0 && !(found.flags & PUBLISHED_GONE));
        REQUIRE(!published_supersedes(&merged, &found) && !published_supersedes(&found, &merged));
    }
    return 0;
}

static int supply(struct edition *edition, struct reader *in)
{
    for (unsigned i = 0; i < edition->index.segment_count; i++) {
        struct segment_name name = edition->index.segments[i];
        const struct span bytes = take_part(in);

        TRY(digest_of(bytes, name.digest));
        TRY(segment_new(&name, bytes, -1, &edition->segments[i]));
    }
    return edition_complete(edition);
}

int fuzz_one(struct span input)
{
    AUTO(edition_release) struct edition *edition = NULL;
    struct reader in = reader_of(input);
    const struct span text = take_part(&in);
    const struct span stored = take_part(&in);
    struct writer again = scratch_writer(stored.size);
    char *token = scratch(text.size + 1);
    struct fault fault = {0};
    struct volume_head head;

    if (text.size)
        memcpy(token, text.data, text.size);
    const int has_head = explained(head_parse(token, &head, &fault), &fault);

    TRY(stored.size ? edition_parse(stored, &edition) : -EBADMSG);
    published_index_encode(&again, &edition->index);
    REQUIRE(span_equal(writer_span(&again), span_of(stored.data, stored.size - DIGEST_BYTES)));
    REQUIRE(freshness_judge_head(&edition->index, (struct ledger_head){0}) == VERDICT_SOUND);
    TRY(supply(edition, &in));
    REQUIRE(merge_run(&(struct merge){edition, UINT64_MAX, .emit = check_merged, edition}) == 0);
    TRY(edition_authenticate(edition, fuzz_volume()->keyring));
    TRY(has_head);
    return explained(head_check(&head, edition->index.volume_id, &edition->index, &fault), &fault);
}

static void add_entries(struct writer *out, uint8_t first, uint8_t count)
{
    for (uint8_t i = 0; i < count; i++)
        published_entry_encode(
            out, &(struct published_entry){{first + i}, .generation = count, .flags = i % 4});
}

void fuzz_prepare(void)
{
    const struct keyring *keyring = fuzz_volume()->keyring;
    const struct record_summary record = keyring_summary(keyring);
    struct published_index *index = scratch(sizeof *index);
    struct writer entries = scratch_writer(1024);
    struct writer out = scratch_writer(8192);
    uint8_t statement[ERA_BYTES];
    char token[HEAD_TEXT_BYTES];

    REQUIRE(era_sign(keyring, NULL, &(struct era){.start = 2}, statement) == 0);
    add_entries(&entries, 2, 4);
    *index = (struct published_index){
        .record = record_mark_of(&record),
        .era_start = 2,
        .era = span_of(statement, sizeof statement),
        .undone_count = 1,
        .run_count = 2,
        .segment_count = 3,
        .runs = {{0, 2}, {2, 1}},
        .segments = {{.count = 2}, {.count = 40}, {.count = 3}},
        .entries = writer_span(&entries),
    };
    memcpy(index->volume_id, record.volume_id, VOLUME_ID_BYTES);
    for (uint64_t position = 2; position < 5; position++)
        published_index_advance(index, (struct published_machine){position, .position = position});
    const struct volume_head head = head_of(record.volume_id, published_index_head(index));

    REQUIRE(head_format(&head, token) == 0);
    writer_copy(&out, token, strlen(token));
    end_part(&out);
    published_index_encode(&out, index);
    writer_claim(&out, DIGEST_BYTES);
    for (unsigned i = 0; i < index->segment_count; i++) {
        end_part(&out);
        add_entries(&out, i == 1 ? 3 : 1, index->segments[i].count);
    }
    seed(&out);
}

#include "client-module/published/publish.h"

#include "client-module/ledger/unpublished.h"
#include "client-module/published/revision.h"
#include "common/files.h"
#include "keymgmt/era_signing.h"
#include "keymgmt/held_record.h"
#include "keymgmt/roles.h"

#include <string.h>
#include <sys/param.h>
#include <time.h>

enum {
    ROUNDS_MAX = 40, /* in each that is lost, another machine has published */
    PAUSE_US = 10000,
    /* An era starts at the time shifted by this, and so after those that a restore has undone. */
    ERA_SHIFT = 20,
};

/* Returns 1 if the caller's role may not write. */
static int begin(struct published *published, struct ledger_revision *out)
{
    SCOPED(held_record_clear) struct held_record held = {0};

    if (!*published->principal)
        TRY(remote_ask_principal(published->remote, published->principal));
    TRY(held_record_of(published->keyring, &held));
    if (record_standing(&held.record, published->principal).role < ROLE_CONTRIBUTOR)
        return 1;
    out->published = published;
    return published_author_of(published->principal, &out->author);
}

static int await_turn(unsigned round)
{
    uint32_t random;

    if (round == ROUNDS_MAX)
        return -EBUSY;
    TRY(random_fill(&random, sizeof random));
    usleep(random % (1 + round * PAUSE_US));
    return 0;
}

static bool lacks_undone(struct published *published, const struct published_index *index)
{
    WITH_LOCK(&published->lock);
    unsigned own = 0;

    for (unsigned i = 0; i < published->undone_count; i++)
        for (unsigned at = 0; at < index->undone_count; at++)
            own += memcmp(published->undone[i].public_key, index->undone[at].public_key,
                          PUBLIC_KEY_BYTES) == 0;
    return own < published->undone_count;
}

static bool is_outdated(struct published *published, const struct edition *edition)
{
    const struct record_summary record = keyring_summary(published->keyring);

    return !record_mark_is(&edition->index.record, &record) ||
           lacks_undone(published, &edition->index);
}

bool publish_is_due(struct published *published)
{
    AUTO(edition_release) struct edition *edition = published_edition(published);

    return ledger_may_have_unpublished(published->ledger) || is_outdated(published, edition);
}

void publish_as(struct published *published, const char principal[256])
{
    memcpy(published->principal, principal, sizeof published->principal);
}

void publish_stop_merging(struct published *published)
{
    published->is_leaving = true;
}

/* One list from the ledger, on its way to the server. */
struct batch {
    struct ledger_revision revision;
    struct publication *publication;
    struct unpublished list;
    struct writer news;
    uint64_t own_position; /* of this machine's latest publication */
    uint64_t era_start;
};

static void batch_clear(struct batch *batch)
{
    ledger_revision_clear(&batch->revision);
    unpublished_clear(&batch->list);
    free(batch->news.data);
}

static uint64_t position_of(const struct published_index *index, uint64_t machine)
{
    const struct published_machine *found = published_find_machine(index, machine);

    return found ? found->position : index->forgotten_position;
}

static int sift_entry(struct batch *batch, const struct edition *edition, struct ledger_entry *own)
{
    const struct published_entry entry = freshness_to_publish(own, batch->revision.author);
    const struct publication *publication = batch->publication;
    struct published_entry latest;

    own->flags &= ~LEDGER_UNSETTLED;
    TRY(edition_find(edition, own->id, &latest));
    if ((own->flags & LEDGER_MISSED) || ((own->flags & LEDGER_GONE) && !latest.generation))
        return 0;
    const enum verdict verdict = freshness_judge_published(&latest, own);

    if (verdict == VERDICT_FORK)
        return publication->forked ? publication->forked(publication->context, own) : 0;
    if (verdict == VERDICT_SOUND && published_supersedes(&entry, &latest))
        published_entry_encode(&batch->news, &entry);
    if (verdict == VERDICT_ROLLBACK && (entry.flags & PUBLISHED_BY_WRITER) &&
        !batch->list.is_in_doubt)
        own->flags |= LEDGER_UNSETTLED;
    return 0;
}

/* Returns 1 if there is nothing to store. */
static int prepare(struct batch *batch, struct edition *edition)
{
    const uint64_t own_position = position_of(&edition->index, batch->revision.published->machine);

    batch->list.is_in_doubt |= own_position != batch->own_position;
    batch->own_position = own_position;
    batch->news.size = 0;
    for (size_t i = 0; i < batch->list.count; i++)
        TRY(sift_entry(batch, edition, &batch->list.entries[i]));
    if (batch->revision.run_count) /* which has them all */
        return 0;
    if (!batch->news.size && !is_outdated(batch->revision.published, edition))
        return 1;
    return ledger_revision_merge(&batch->revision, edition, writer_span(&batch->news));
}

static int attempt(struct batch *batch)
{
    struct ledger_revision *revision = &batch->revision;
    AUTO(edition_release) struct edition *edition = published_edition(revision->published);

    if (edition->era.start != batch->era_start)
        return -EAGAIN; /* the ledger may have given the list up */
    int result = prepare(batch, edition);

    if (result == 0)
        result = ledger_revision_store(revision, edition, edition->digest, &batch->own_position);
    if (result == -ENOENT) /* the server or the cache has lost a segment */
        ledger_revision_clear(revision);
    return MIN(result, 0);
}

static int list_unpublished(struct batch *batch, struct fault *fault)
{
    struct published *published = batch->revision.published;
    AUTO(edition_release) struct edition *edition = published_edition(published);

    batch->own_position = position_of(&edition->index, batch->revision.published->machine);
    batch->era_start = edition->era.start;
    if (published->ledger)
        TRY(ledger_list_unpublished(published->ledger, &batch->list, fault));
    if (!edition->is_whole) { /* so they cannot be sifted, and must wait */
        batch->list.has_more = batch->list.count;
        batch->list.count = 0;
    }
    const size_t capacity = batch->list.count * PUBLISHED_ENTRY_BYTES;

    batch->news = writer_of(malloc(capacity + 1), capacity);
    return batch->news.data ? 0 : -ENOMEM;
}

/* Returns 1 if the ledger has more. */
static int publish_batch(const struct ledger_revision *start, struct publication *publication,
                         struct fault *fault)
{
    SCOPED(batch_clear) struct batch batch = {*start, .publication = publication};
    struct published *published = start->published;
    int result;

    TRY(list_unpublished(&batch, fault));
    for (unsigned round = 0; (result = attempt(&batch)) == NFS_CONFLICT || result == -ENOENT;
         round++) {
        TRY(await_turn(round));
        TRY(published_read(published, result == -ENOENT ? PUBLISHED_UNCACHED : PUBLISHED_INDEX,
                           fault));
    }
    if (result == -EAGAIN)
        return 1;
    TRY(result);
    publication->count += batch.news.size / PUBLISHED_ENTRY_BYTES;
    if (published->ledger)
        TRY(ledger_note_published(published->ledger, &batch.list, batch.own_position, fault));
    return batch.list.count && batch.list.has_more;
}

static int publish_all(struct published *published, struct publication *publication,
                       struct fault *fault)
{
    struct ledger_revision start = {.is_hurried = publication->is_hurried};
    int result = begin(published, &start);

    if (result)
        return result;
    if (published->is_refused)
        TRY(published_read(published, PUBLISHED_INDEX, fault));
    if (publication->offers_all)
        TRY(ledger_offer_all(published->ledger, fault));
    do
        result = publish_batch(&start, publication, fault);
    while (result > 0);
    return result;
}

int publish(struct published *published, struct publication *publication, struct fault *fault)
{
    WITH_LOCK(&published->writing);

    *fault = (struct fault){0};
    return published_explain(publish_all(published, publication, fault), "update", fault);
}

static bool is_withdrawn(const struct published_entry *entry, void *context)
{
    struct withdrawal *withdrawal = context;
    const bool goes = (withdrawal->author && entry->author == withdrawal->author) ||
                      (withdrawal->drops && withdrawal->drops(entry, withdrawal->context));

    withdrawal->count += goes;
    return goes;
}

/* A refused edition leaves nothing to build on, so the next one starts empty. */
static int read_base(struct published *published, const struct withdrawal *withdrawal,
                     struct edition **out, uint8_t digest[DIGEST_BYTES], struct fault *fault)
{
    const int result = published_read(published, PUBLISHED_UNCACHED, fault);

    if (result >= 0) {
        *out = published_edition(published);
        memcpy(digest, (*out)->digest, DIGEST_BYTES);
        return 0;
    }
    if (fault->kind != FAULT_INTEGRITY || !published->is_refused || !withdrawal->starts_era ||
        withdrawal->author ||
        (published_refusal(published).verdict != VERDICT_DAMAGED && !withdrawal->is_restore))
        return result;
    *fault = (struct fault){0};
    memcpy(digest, published->refused_digest, DIGEST_BYTES);
    TRY(edition_parse(span_of(NULL, 0), out));
    return edition_complete(*out);
}

static int withdraw_once(const struct ledger_revision *start, struct withdrawal *withdrawal,
                         struct fault *fault)
{
    SCOPED(ledger_revision_clear) struct ledger_revision revision = *start;
    struct published *published = start->published;
    AUTO(edition_release) struct edition *base = NULL;
    uint8_t digest[DIGEST_BYTES];
    uint8_t statement[ERA_BYTES];
    uint64_t position;

    TRY(read_base(published, withdrawal, &base, digest, fault));
    struct era era = base->era;

    if (withdrawal->starts_era) {
        era.time = time(NULL);
        era.start = MAX(MAX(base->index.position, published->refused_position),
                        MAX(withdrawal->known_position, era.time << ERA_SHIFT)) +
                    1;
        era.restore_start = withdrawal->is_restore ? era.start : era.restore_start;
        TRY(era_sign(published->keyring, withdrawal->former, &era, statement));
        revision.era = span_of(statement, sizeof statement);
        revision.era_start = era.start;
    }
    withdrawal->count = 0;
    withdrawal->era_start = era.start;
    TRY(ledger_revision_merge(&revision, base, span_of(NULL, 0)));
    return ledger_revision_store(&revision, base, digest, &position);
}

static int withdraw(struct published *published, struct withdrawal *withdrawal, struct fault *fault)
{
    struct ledger_revision start = {
        .drops = is_withdrawn, .context = withdrawal, .silenced = withdrawal->author};
    int result = begin(published, &start);

    if (result)
        return result < 0 ? result : -EACCES;
    for (unsigned round = 0; (result = withdraw_once(&start, withdrawal, fault)) == NFS_CONFLICT;
         round++)
        TRY(await_turn(round));
    return result;
}

int publish_withdrawal(struct published *published, struct withdrawal *withdrawal,
                       struct fault *fault)
{
    WITH_LOCK(&published->writing);

    *fault = (struct fault){0};
    return published_explain(withdraw(published, withdrawal, fault), "update", fault);
}

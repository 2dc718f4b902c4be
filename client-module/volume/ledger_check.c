#include "client-module/volume/ledger_check.h"

#include "client-module/source/server.h"
#include "client-module/volume/offline/attempt.h"
#include "client-module/volume/seal_check.h"
#include "client-module/volume/snapshot/store.h"
#include "common/files.h"

#include <stdatomic.h>
#include <sys/param.h>

static int check_epoch(struct volume *volume, const struct version *version, int64_t sent_ns)
{
    const enum verdict verdict = freshness_judge_epoch(volume->keyring, version, NULL, sent_ns);
    struct ledger_entry held;

    if (verdict == VERDICT_SOUND || !volume->ledger)
        return verdict;
    TRY(ledger_recall(volume->ledger, version->object_id, &held));
    return freshness_judge_epoch(volume->keyring, version, &held, sent_ns);
}

/* The ledger has given its states up, and so must the objects in memory. */
static void follow_restore(struct volume *volume)
{
    const uint64_t start = published_restore_start(volume->published);

    if (volume->restore_start != start && atomic_exchange(&volume->restore_start, start) != start)
        volume_give_up_states(volume);
}

int volume_recall(struct volume *volume, const uint8_t id[OBJECT_ID_BYTES], uint64_t *generation)
{
    struct published_entry published = {0};
    struct ledger_entry held;

    *generation = 0;
    if (!volume->ledger)
        return 0;
    follow_restore(volume);
    TRY(ledger_recall(volume->ledger, id, &held));
    if (!offline_is_on())
        TRY(published_recall(volume->published, id, &published));
    *generation = MAX(held.generation, published.generation);
    return 0;
}

static bool is_published_as(const struct published_entry *published, const struct version *version)
{
    return memcmp(published->digest, version->digest, sizeof published->digest) == 0;
}

/* Without a sound published ledger, only what this machine has checked before is shown. */
static int check_unpublished(struct volume *volume, const struct version *version)
{
    struct ledger_entry held;

    publisher_raise_alarm(volume);
    TRY(ledger_recall(volume->ledger, version->object_id, &held));
    return memcmp(held.digest, version->digest, DIGEST_BYTES) == 0 ? 0 : VERDICT_UNCHECKED;
}

static int recall_published(struct volume *volume, const struct version *version,
                            struct published_entry *out)
{
    const uint64_t position = published_position(volume->published);

    TRY(published_recall(volume->published, version->object_id, out));
    if (published_is_refused(volume->published))
        return check_unpublished(volume, version);
    if (is_published_as(out, version))
        return 0;
    const int result = published_check_head(volume->published, version->head);

    TRY(result == VERDICT_UNCHECKED ? check_unpublished(volume, version) : result);
    return position == published_position(volume->published)
               ? 0
               : published_recall(volume->published, version->object_id, out);
}

static int note(struct volume *volume, const struct ledger_entry *seen, uint64_t *held_generation)
{
    struct ledger_entry held;

    TRY(ledger_note(volume->ledger, seen, volume->writer_id, &held));
    *held_generation = MAX(*held_generation, held.generation);
    return freshness_judge(&held, seen) == VERDICT_FORK ? VERDICT_FORK : 0;
}

/* A reply that was merely overtaken is not noted, but it is shown. */
static int check_overtaken(struct volume *volume, const struct ledger_entry *seen)
{
    struct ledger_entry held;

    TRY(ledger_recall(volume->ledger, seen->id, &held));
    return freshness_judge(&held, seen) == VERDICT_FORK ? VERDICT_FORK : 0;
}

int volume_note_version(struct volume *volume, struct version *version, int64_t sent_ns,
                        uint64_t *held_generation)
{
    struct published_entry published;

    *held_generation = 0;
    TRY(check_epoch(volume, version, sent_ns));
    if (!volume->ledger)
        return volume->snapshot ? shown_snapshot_judge(volume->snapshot, version) : 0;
    TRY(recall_published(volume, version, &published));
    follow_restore(volume);
    const struct ledger_entry seen = freshness_entry(version);
    const enum verdict verdict = freshness_judge_published(&published, &seen);

    *held_generation = published.generation;
    const int pins = verdict == VERDICT_FORK ? verdict : seal_check_header(volume, version);

    TRY(pins);
    if (verdict != VERDICT_SOUND)
        return check_overtaken(volume, &seen);
    TRY(note(volume, &seen, held_generation));
    return pins ? seal_check_pin(volume, version) : 0;
}

/* The server has committed it, so a ledger that fails must not make it look undone. */
int volume_note_own(struct volume *volume, const struct version *version, int64_t sent_ns)
{
    uint64_t held_generation = 0;
    int result = check_epoch(volume, version, sent_ns);

    if (result == 0 && volume->ledger) {
        struct ledger_entry own = freshness_entry(version);

        own.flags |= LEDGER_OWN;
        result = note(volume, &own, &held_generation);
        if (result == 0 && version->seals_hold)
            result = seal_check_pin(volume, version);
    }
    return result == -EIO ? 0 : result;
}

int volume_ask_again(struct volume *volume, const struct version *version, const struct nfs_fh *fh,
                     struct version **out)
{
    SCOPED(server_source_close)
    struct server_source server = server_source_of(volume->store.client, fh, false);
    struct span header;
    int result = server.source.ops->read(&server.source, &header, NULL, 0);

    if (result == 0)
        result = version_accept(volume->keyring, header,
                                (struct expected){.id = version->object_id}, out);
    return result == -ENOENT || result == -ENODATA || result == VERDICT_MISPLACED ? -ESTALE
                                                                                  : result;
}

/* The head is read last, so that it shows whatever the entry does. */
struct author volume_author(struct volume *volume, const struct version *base)
{
    struct author author = {.writer_id = volume->writer_id};
    struct published_entry published;

    if (!volume->published)
        return author;
    author.builds_on_settled =
        base && base->writer_id != author.writer_id &&
        published_peek(volume->published, base->object_id, &published) == 0 &&
        is_published_as(&published, base) && (published.flags & PUBLISHED_BY_WRITER);
    author.head = published_head(volume->published);
    author.is_barred = published_bars_writes(volume->published);
    return author;
}

int volume_require_head(struct volume *volume)
{
    if (!volume->published || published_was_read(volume->published))
        return 0;
    const int result = published_read(volume->published, PUBLISHED_WHOLE, &(struct fault){0});

    return result == 0 ? VERDICT_OVERTAKEN : server_result(result);
}

int volume_take_writer_id(struct volume *volume)
{
    uint64_t id;

    TRY(random_fill(&id, sizeof id));
    /* Either can then rise by one for each time-out. */
    volume->writer_id =
        volume->ledger ? id / 2 | WRITER_WITH_LEDGER_MIN : id % (WRITER_WITH_LEDGER_MIN / 2);
    return 0;
}

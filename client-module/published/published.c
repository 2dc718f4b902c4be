#include "client-module/published/authors.h"
#include "client-module/published/state.h"

#include "client-module/ledger/mark.h"
#include "common/clock.h"
#include "common/files.h"
#include "format/digest.h"
#include "keymgmt/revision.h"

#include <inttypes.h>
#include <string.h>
#include <sys/param.h>

#define SEEN_HERE "this machine has seen"

enum {
    ROUNDS_MAX = 16,   /* in each that is lost, a merge has deleted a segment */
    POLL_BYTES = 1024, /* which have the position, and who has published it */
};

int published_new(struct remote remote, const struct keyring *keyring, struct ledger *ledger,
                  struct published **out)
{
    AUTO_FREE struct published *published = calloc(1, sizeof *published);
    uint64_t machine;

    if (!published)
        return -ENOMEM;
    TRY(random_fill(&machine, sizeof machine));
    TRY(edition_parse(span_of(NULL, 0), &published->edition));
    published->machine = machine;
    published->remote = remote;
    published->keyring = keyring;
    published->ledger = ledger;
    published->cache = ledger ? ledger_open_subfolder(ledger, "segments") : -1;
    pthread_mutex_init(&published->writing, NULL);
    pthread_mutex_init(&published->refilling, NULL);
    pthread_mutex_init(&published->reading, NULL);
    pthread_mutex_init(&published->lock, NULL);
    *out = TAKE(published);
    return 0;
}

void published_free(struct published *published)
{
    edition_release(published->edition);
    close_scoped(&published->cache);
    free(published);
}

struct ledger *published_ledger(const struct published *published)
{
    return published->ledger;
}

uint64_t published_machine_id(const struct published *published)
{
    return published->machine;
}

struct edition *published_edition(struct published *published)
{
    WITH_LOCK(&published->lock);

    return edition_hold(published->edition);
}

bool published_was_read(struct published *published)
{
    WITH_LOCK(&published->lock);

    return published->edition->is_whole || published->is_refused;
}

struct ledger_head published_head(struct published *published)
{
    WITH_LOCK(&published->lock);

    return published_index_head(&published->edition->index);
}

struct refusal published_refusal(struct published *published)
{
    WITH_LOCK(&published->lock);

    return published->refusal;
}

bool published_is_refused(const struct published *published)
{
    return published->is_refused;
}

uint64_t published_restore_start(const struct published *published)
{
    return published->restore_start;
}

int published_explain(int result, const char *doing, struct fault *fault)
{
    if (result >= 0 || fault->kind != FAULT_NONE)
        return result;
    if (result == -ETIMEDOUT)
        fault_set(fault, FAULT_UNREACHABLE,
                  "the server stopped answering; check the network and try again");
    else if (result == VERDICT_NEWER_FORMAT || result == -EOPNOTSUPP)
        fault_set(fault, FAULT_OTHER, "the published ledger is in a newer format; upgrade rtnfs");
    else if (result == -EACCES || result == -EKEYREVOKED || result == -EROFS)
        fault_set(fault, FAULT_DENIED,
                  "the server does not let you %s the published ledger; ask an admin to see 'rtnfs "
                  "key list'",
                  doing);
    else if (result == -ENOSPC || result == -EDQUOT)
        fault_set(fault, FAULT_OTHER,
                  "the server has no room for the published ledger, so other machines cannot check "
                  "this one's latest writes; ask its administrator to make some");
    else
        fault_set(fault, FAULT_OTHER, "cannot %s the published ledger: %s; see the server's log",
                  doing, strerror(-result));
    return result;
}

/* Returns whether the one before had other segments. */
static bool install(struct published *published, struct edition *edition)
{
    WITH_LOCK(&published->lock);
    const struct published_index *old = &published->edition->index;
    const struct published_index *new = &edition->index;
    const bool has_merged =
        old->segment_count != new->segment_count ||
        memcmp(old->segments, new->segments, new->segment_count * sizeof *new->segments) != 0;

    published->refusal.verdict = VERDICT_SOUND;
    published->is_refused = false;
    if (new->position < old->position)
        return false;
    edition_hold(edition);
    edition_release(published->edition);
    published->edition = edition;
    published->position = new->position;
    published->restore_start = edition->era.restore_start;
    return has_merged;
}

int published_take_up(struct published *published, struct edition *edition)
{
    if (published->ledger && edition->stored)
        TRY(ledger_note_index(published->ledger, &edition->index));
    TRY(undone_review(published, edition));
    if (install(published, edition) && edition->is_whole)
        segment_tidy_cache(published->cache, &edition->index);
    revision_note_head(published->keyring, published_head(published));
    return 0;
}

/* One fetch of the index, and what was known before it. The answer may be no older. */
struct reading {
    struct published *published;
    struct edition *before;
    struct ledger_head noted;
    struct record_summary record;
    bool uses_cache;
    uint8_t digest[DIGEST_BYTES];
    struct edition *edition;
    struct fault *fault;
};

static void reading_clear(struct reading *reading)
{
    edition_release(reading->before);
    edition_release_scoped(&reading->edition);
}

static int refuse_damage(const struct reading *reading, const char *what)
{
    char author[256] = "";

    if (reading->edition && reading->edition->stored)
        author_name(reading->published->keyring, reading->edition->index.machines[0].author,
                    author);
    fault_set(
        reading->fault, FAULT_INTEGRITY,
        "the published ledger is damaged: %s%s%s%s; restore the volume from a backup, or have "
        "an admin run 'rtnfs verify --repair'",
        what, *author ? ", and its last update is in the name of key slot '" : "", author,
        *author ? "'" : "");
    return VERDICT_DAMAGED;
}

static int refuse_history(const struct reading *reading, int verdict, const char *known)
{
    if (verdict == VERDICT_LEDGER_BEHIND) {
        fault_set(reading->fault, FAULT_INTEGRITY,
                  "the published ledger is older than %s (a rollback); %s", known,
                  PUBLISHED_REMEDY);
        return VERDICT_ROLLBACK;
    }
    if (verdict != VERDICT_LEDGER_FORKED)
        return verdict;
    fault_set(reading->fault, FAULT_INTEGRITY,
              "the published ledger is from another history than %s (a fork); %s", known,
              PUBLISHED_REMEDY);
    return VERDICT_FORK;
}

static int fetch_index(struct reading *reading)
{
    AUTO(nfs_call_free) struct nfs_call *call = NULL;
    struct span stored = {0};
    int result = remote_read_index(reading->published->remote, INDEX_BYTES_MAX + 1, &call, &stored);

    memset(reading->digest, 0, DIGEST_BYTES);
    if (result == -ENOENT && (reading->noted.position || reading->before->stored))
        return refuse_damage(reading, "its index is missing");
    if (result == -ENOENT || result == -ENODATA)
        return edition_parse(span_of(NULL, 0), &reading->edition);
    TRY(result);
    TRY(digest_of(stored, reading->digest));
    result = stored.size ? edition_parse(stored, &reading->edition) : VERDICT_DAMAGED;
    return result == VERDICT_DAMAGED ? refuse_damage(reading, "its index is cut or changed")
                                     : result;
}

static int authenticate(const struct reading *reading)
{
    const int verdict = edition_authenticate(reading->edition, reading->published->keyring);

    if (verdict_is_refusal(verdict) && reading->before->stored &&
        reading->edition->era.restore_start > reading->before->index.position) {
        fault_set(
            reading->fault, FAULT_INTEGRITY,
            "an admin has accepted a restore, whose volume record does not follow from the one "
            "that is open (a fork); mount the volume again");
        return VERDICT_FORK;
    }
    if (verdict == VERDICT_DAMAGED)
        return refuse_damage(reading, "no key holder has written its index");
    if (verdict == VERDICT_ROLLBACK || verdict == VERDICT_FORK)
        fault_set(reading->fault, FAULT_INTEGRITY,
                  "the volume record %s number %" PRIu64
                  ", which the published ledger has (a %s); restore the newest " VOLUME_RECORD_NAME
                  " on the server, or %s",
                  verdict == VERDICT_FORK ? "does not follow from" : "is older than",
                  reading->edition->index.record.serial,
                  verdict == VERDICT_FORK ? "fork" : "rollback", PUBLISHED_REMEDY);
    return verdict;
}

/* A ring never goes back to an earlier record, so the ledger gets the server's own. */
static int enter_era(struct remote remote, struct ledger *ledger, const struct edition *edition,
                     struct fault *fault)
{
    AUTO(nfs_call_free) struct nfs_call *call = NULL;
    SCOPED(record_clear) struct record record = {0};
    struct span stored = {0};
    uint64_t entered;

    TRY(ledger_recall_era(ledger, &entered, fault));
    if (edition->era.start <= entered)
        return 0;
    TRY(remote_read_record(remote, &call, &stored));
    if (record_decode(stored, &record) < 0 || !record_follows_mark(&record, &edition->era.record) ||
        memcmp(record.summary.volume_id, edition->index.volume_id, VOLUME_ID_BYTES) != 0)
        return VERDICT_LEDGER_FORKED;
    const int is_followed = ledger_enter_era(ledger, &edition->era, stored, fault);

    return is_followed > 0 ? 0 : is_followed ?: VERDICT_LEDGER_FORKED;
}

int published_look_for_era(struct remote remote, struct ledger *ledger)
{
    AUTO(nfs_call_free) struct nfs_call *call = NULL;
    AUTO(edition_release) struct edition *edition = NULL;
    struct span stored = {0};
    int result = remote_read_index(remote, INDEX_BYTES_MAX + 1, &call, &stored);

    if (result == 0 && edition_parse(stored, &edition) == 0)
        result = enter_era(remote, ledger, edition, &(struct fault){0});
    return result == -ETIMEDOUT ? result : 0;
}

static int judge_history(const struct reading *reading)
{
    const struct published *published = reading->published;
    const struct edition *edition = reading->edition;

    if (published->ledger && edition->era.start)
        TRY(enter_era(published->remote, published->ledger, edition, reading->fault));
    TRY(freshness_judge_head(&edition->index, reading->noted));
    return freshness_judge_head(&edition->index, published_index_head(&reading->before->index));
}

/* With no edition to share with, it takes nothing from the cache either. */
static int fill_from(const struct published *published, struct remote remote,
                     const struct edition *other, struct edition *edition)
{
    if (other)
        edition_share(edition, other);
    for (unsigned i = 0; other && i < edition->index.segment_count; i++)
        edition->segments[i] =
            edition->segments[i]
                ?: segment_from_cache(&edition->index.segments[i], published->cache);
    return remote_fill(remote, edition, published->cache) ?: edition_complete(edition);
}

static int read_snapshot(struct published *published, struct remote remote,
                         const struct edition *like, struct edition **out)
{
    AUTO(edition_release) struct edition *latest = published_edition(published);
    AUTO(nfs_call_free) struct nfs_call *call = NULL;
    struct span stored = {0};
    const int result = remote_read_index(remote, INDEX_BYTES_MAX + 1, &call, &stored);

    TRY(result == -ENODATA ? 0 : result);
    TRY(edition_parse(
        result < 0 ? span_of(NULL, 0) : span_of(stored.data ?: (uint8_t *)"", stored.size), out));
    TRY(edition_authenticate(*out, published->keyring));
    if (like)
        edition_share(*out, like);
    return fill_from(published, remote, latest, *out);
}

int published_read_snapshot(struct published *published, const char *root,
                            const struct edition *like, struct edition **out)
{
    AUTO(edition_release) struct edition *edition = NULL;
    struct remote remote = published->remote;

    remote.snapshot_root = root;
    const int result = read_snapshot(published, remote, like, &edition);

    if (result == 0)
        *out = TAKE(edition);
    return result == -ENOENT || verdict_is_refusal(result) ? VERDICT_DAMAGED : result;
}

static int fill(const struct reading *reading)
{
    const int result = fill_from(reading->published, reading->published->remote,
                                 reading->uses_cache ? reading->before : NULL, reading->edition);

    return result == VERDICT_DAMAGED
               ? refuse_damage(reading, "a segment is cut, changed or out of order")
               : result;
}

static int read_edition(struct reading *reading)
{
    uint8_t last_digest[DIGEST_BYTES] = {0};

    for (unsigned round = 0; round < ROUNDS_MAX; round++) {
        AUTO(edition_release) struct edition *partial = TAKE(reading->edition);

        TRY(fetch_index(reading));
        TRY(authenticate(reading));
        TRY(refuse_history(reading, judge_history(reading), SEEN_HERE));
        TRY(refuse_history(reading, edition_judge_record(reading->edition, &reading->record),
                           "the volume record says"));
        if (partial)
            edition_share(reading->edition, partial);
        const int result = reading->published->wants_whole ? fill(reading) : 0;

        if (result != -ENOENT)
            return result
                       ?: refuse_history(reading,
                                         published_take_up(reading->published, reading->edition),
                                         SEEN_HERE);
        if (memcmp(last_digest, reading->digest, DIGEST_BYTES) == 0)
            return refuse_damage(reading, "a segment is missing");
        memcpy(last_digest, reading->digest, DIGEST_BYTES);
    }
    return -EAGAIN;
}

static void note_refusal(const struct reading *reading, int verdict)
{
    struct published *published = reading->published;
    WITH_LOCK(&published->lock);

    published->refusal = (struct refusal){verdict, *reading->fault};
    published->refused_position = reading->edition ? reading->edition->index.position : 0;
    published->is_refused = true;
    memcpy(published->refused_digest, reading->digest, DIGEST_BYTES);
}

int published_read(struct published *published, enum published_depth depth, struct fault *fault)
{
    const int64_t asked_ns = clock_now_ns();
    WITH_LOCK(&published->reading);
    SCOPED(reading_clear)
    struct reading reading = {published, published_edition(published),
                              .uses_cache = depth != PUBLISHED_UNCACHED, .fault = fault};
    const int64_t sent_ns = clock_now_ns();
    struct ledger_mark mark = {0};

    *fault = (struct fault){0};
    if (depth == PUBLISHED_INDEX && published->read_ns > asked_ns)
        return 0;
    published->wants_whole |= depth != PUBLISHED_INDEX;
    if (published->ledger)
        TRY(ledger_recall_mark(published->ledger, &mark, fault));
    reading.noted = mark.head;
    reading.record = keyring_summary(published->keyring);
    if (published->ledger)
        published->machine = mark.machine;
    const int result = read_edition(&reading);

    published->read_ns = result == 0 ? sent_ns : 0;
    if (!verdict_is_refusal(result) || fault->kind != FAULT_INTEGRITY)
        return published_explain(result, "read", fault);
    note_refusal(&reading, result);
    return -ECANCELED;
}

int published_poll(struct published *published, struct fault *fault)
{
    AUTO(edition_release) struct edition *edition = published_edition(published);
    AUTO(nfs_call_free) struct nfs_call *call = NULL;
    struct span prefix = {0};
    const int result = remote_read_index(published->remote, POLL_BYTES, &call, &prefix);

    if (result == -ETIMEDOUT)
        return published_explain(result, "read", fault);
    if (!published->is_refused && !published->undone_count &&
        result == (edition->stored ? 0 : -ENODATA) &&
        span_equal(prefix, span_of(edition->stored, MIN(edition->size, POLL_BYTES))))
        return 0;
    return published_read(published, PUBLISHED_INDEX, fault);
}

uint64_t published_position(const struct published *published)
{
    return published->position;
}

int published_peek(struct published *published, const uint8_t id[OBJECT_ID_BYTES],
                   struct published_entry *out)
{
    AUTO(edition_release) struct edition *edition = published_edition(published);

    *out = (struct published_entry){0};
    return edition->is_whole && edition_find(edition, id, out) == 0 ? 0 : -EIO;
}

int published_recall(struct published *published, const uint8_t id[OBJECT_ID_BYTES],
                     struct published_entry *out)
{
    if (published_peek(published, id, out) == 0)
        return 0;
    WITH_LOCK(&published->refilling);

    if (published_peek(published, id, out) == 0)
        return 0;
    if (published_read(published, PUBLISHED_UNCACHED, &(struct fault){0}) < 0)
        return -EIO;
    return published_peek(published, id, out);
}

static int judge_by_latest(struct published *published, struct ledger_head head)
{
    WITH_LOCK(&published->lock);

    return freshness_judge_head(&published->edition->index, head);
}

int published_check_head(struct published *published, struct ledger_head head)
{
    struct fault fault;

    if (judge_by_latest(published, head) == VERDICT_SOUND)
        return 0;
    const int result = published_read(published, PUBLISHED_INDEX, &fault);

    if (result == 0)
        return judge_by_latest(published, head);
    if (published->is_refused)
        return VERDICT_UNCHECKED;
    return result == -ETIMEDOUT || result == -ENOKEY || result == -EKEYREVOKED ? result : -EIO;
}

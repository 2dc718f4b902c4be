#include "tools/ledger/acceptance.h"

#include "client-module/ledger/mark.h"
#include "client-module/ledger/unpublished.h"
#include "client-module/published/publish.h"
#include "keymgmt/era_signing.h"
#include "keymgmt/held_record.h"

#include <inttypes.h>

static bool has_gone_back(const struct published_entry *entry, void *differences)
{
    return differences_find(differences, entry->id);
}

/* Returns whether the ledger holds a record. */
static int recall_former(const struct differences *differences, struct held_record *out,
                         struct fault *fault)
{
    TRY(ledger_copy_record(differences->ledger, &out->bytes, &out->size, fault));
    return record_decode(span_of(out->bytes, out->size), &out->record) == 0;
}

int acceptance_reach(const struct differences *differences, struct fault *fault)
{
    SCOPED(held_record_clear) struct held_record former = {0};
    const int has_former = recall_former(differences, &former, fault);

    TRY(has_former);
    if (!has_former)
        return REACH_UNKNOWN;
    return era_can_vouch(differences->keyring, &former.record) ? REACH_ALL : REACH_SOME;
}

static int withdraw(struct differences *differences, bool starts_era, uint64_t *era_start,
                    struct fault *fault)
{
    SCOPED(held_record_clear) struct held_record former = {0};
    struct withdrawal withdrawal = {has_gone_back, differences, .starts_era = starts_era,
                                    .is_restore = starts_era};
    struct ledger_mark mark;

    TRY(ledger_recall_mark(differences->ledger, &mark, fault));
    const int has_former = recall_former(differences, &former, fault);

    TRY(has_former);
    withdrawal.former = has_former ? &former.record : NULL;
    withdrawal.known_position = mark.head.position;
    TRY(publish_withdrawal(differences->published, &withdrawal, fault));
    *era_start = withdrawal.era_start;
    return 0;
}

/* The era comes first: if the rest is cut short, this machine enters it as any other does. */
int acceptance_make(struct differences *differences, bool starts_era, struct fault *fault)
{
    uint64_t era_start = differences->edition->era.start;

    if (starts_era || differences->against_published)
        TRY(withdraw(differences, starts_era, &era_start, fault));
    TRY(ledger_walk_accept(differences->ledger, differences->objects, differences->count, fault));
    TRY(ledger_accept_volume(differences->ledger, differences->share, differences->record, fault));
    return ledger_forget_mark(differences->ledger, era_start, fault);
}

static int count_fork(void *count, const struct ledger_entry *own)
{
    (void)own;
    ++*(uint64_t *)count;
    return 0;
}

int acceptance_publish_all(struct published *published, uint64_t *count, struct fault *fault)
{
    uint64_t forks = 0;
    struct publication publication = {.forked = count_fork, &forks, .offers_all = true};

    TRY(published_read(published, PUBLISHED_WHOLE, fault));
    const int result = publish(published, &publication, fault);

    *count = publication.count;
    if (result < 0 || !forks)
        return result;
    return FAIL(fault, FAULT_INTEGRITY,
                "objects of which this machine has seen another history than the published one (a "
                "fork): %" PRIu64 "; 'rtnfs verify' lists them",
                forks);
}

int acceptance_void(struct published *published, uint32_t author, uint64_t *count,
                    struct fault *fault)
{
    struct withdrawal withdrawal = {.author = author, .starts_era = true};
    struct ledger_mark mark;
    uint64_t added;

    TRY(ledger_recall_mark(published_ledger(published), &mark, fault));
    withdrawal.known_position = mark.head.position;
    TRY(publish_withdrawal(published, &withdrawal, fault));
    *count = withdrawal.count;
    return acceptance_publish_all(published, &added, fault);
}

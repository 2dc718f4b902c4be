/* Holding a whole volume against its ledger. */
#include "client-module/ledger/recent.h"
#include "client-module/ledger/state.h"
#include "common/clock.h"

#include <fcntl.h>

#define CLAIM_PATIENCE_NS (2 * NS_PER_S) /* for a daemon that is just ending */

struct tally {
    struct tables *tables;
    uint64_t count;
};

static int count_entry(void *context, const struct ledger_entry *entry)
{
    struct tally *tally = context;

    tally->count += !(entry->flags & LEDGER_ABSENT);
    return 0;
}

static int begin(struct ledger *ledger, void *unused)
{
    (void)unused;
    TRY(tables_mark_all(ledger->tables));
    ledger->walking = true;
    return 0;
}

int ledger_walk_begin(struct ledger *ledger, struct fault *fault)
{
    return ledger_explain(ledger->folder, ledger_transact(ledger, begin, NULL), fault);
}

/* A walk misses what is moved behind it, so an object must be missed twice to be dropped. */
static int retire_entry(void *context, const struct ledger_entry *entry)
{
    struct tally *tally = context;
    struct ledger_entry missed = *entry;

    if (entry->flags & LEDGER_ABSENT)
        return tables_delete(tally->tables, entry->id);
    missed.flags = LEDGER_MISSED;
    tally->count++;
    return tables_put(tally->tables, &missed);
}

static int drop_entry(void *context, const struct ledger_entry *entry)
{
    struct tally *tally = context;

    return tables_delete(tally->tables, entry->id);
}

struct pass {
    int (*visit)(void *tally, const struct ledger_entry *entry);
    struct tally tally;
};

static int visit_unmet(struct ledger *ledger, void *argument)
{
    struct pass *pass = argument;

    ledger->walking = false;
    pass->tally.tables = ledger->tables;
    return tables_each(ledger->tables, TABLES_UNMET, pass->visit, &pass->tally);
}

static int pass_over_unmet(struct ledger *ledger, struct pass pass, uint64_t *count,
                           struct fault *fault)
{
    TRY(ledger_explain(ledger->folder, ledger_transact(ledger, visit_unmet, &pass), fault));
    *count = pass.tally.count;
    return 0;
}

int ledger_walk_end(struct ledger *ledger, uint64_t *forgotten, struct fault *fault)
{
    return pass_over_unmet(ledger, (struct pass){.visit = retire_entry}, forgotten, fault);
}

int ledger_walk_unmet(struct ledger *ledger, uint64_t *out, struct fault *fault)
{
    return pass_over_unmet(ledger, (struct pass){.visit = count_entry}, out, fault);
}

int ledger_claim(struct ledger *ledger, struct fault *fault)
{
    int result = recent_lock(ledger->recent, RECENT_PRESENCE, F_WRLCK, CLAIM_PATIENCE_NS);

    if (result == -EBUSY)
        return FAIL(fault, FAULT_OTHER,
                    "the volume is mounted or in use on this machine, or on one that shares its "
                    "home folder; unmount it first");
    return ledger_explain(ledger->folder, result, fault);
}

struct replacements {
    const struct ledger_entry *entries;
    size_t count;
};

static int replace(struct ledger *ledger, void *argument)
{
    const struct replacements *with = argument;

    /* Or a power cut could bring back a recent entry, and with it the state that is given up. */
    if (fdatasync(ledger->recent) < 0)
        return -errno;
    TRY(tables_delete_all_unpublished(ledger->tables));
    TRY(tables_delete_all_pins(ledger->tables));
    TRY(visit_unmet(ledger, &(struct pass){.visit = drop_entry}));
    for (size_t i = 0; i < with->count; i++)
        TRY(tables_put(ledger->tables, &with->entries[i]));
    return 0;
}

int ledger_walk_accept(struct ledger *ledger, const struct ledger_entry *entries, size_t count,
                       struct fault *fault)
{
    struct replacements with = {entries, count};

    return ledger_explain(ledger->folder, ledger_transact(ledger, replace, &with), fault);
}

#include "ganesha-fsal/snapshot/take.h"

#include "format/layout.h"
#include "format/published.h"
#include "ganesha-fsal/journal/journal.h"
#include "ganesha-fsal/transaction/names.h"
#include "ganesha-fsal/whole_file.h"

struct taking {
    struct history *history;
    struct snapshot *snapshot;
    const char *maker;
    struct handle *home;
    struct handle *ledger; /* NULL if the volume has none */
    struct handle *record;
    struct lock_set lock;
    uint32_t epoch; /* of that */
};

static void taking_clear(struct taking *taking)
{
    lock_set_release(&taking->lock);
    handle_release(taking->home);
    handle_release(taking->ledger);
    handle_release(taking->record);
}

static int remove_file(struct handle *folder, const char *name, struct handle *file, void *unused)
{
    (void)unused;
    return below_unlink(folder, name, file);
}

int take_remove_folder(struct history *history, int64_t number)
{
    AUTO(handle_release) struct handle *all = NULL;
    AUTO(handle_release) struct handle *folder = NULL;
    AS_SERVER;

    TRY(history_open_folder(history, NULL, false, &all));
    TRY(below_lookup_if_present(all, snapshot_spell(number).text, &folder));
    if (!folder)
        return 0;
    TRY(below_list(folder, remove_file, NULL));
    return below_unlink(all, snapshot_spell(number).text, folder);
}

struct weighing {
    struct handle *next; /* the next snapshot's folder, which pays for the files that they share */
    int64_t bytes;
};

static int weigh_file(struct handle *folder, const char *name, struct handle *file, void *argument)
{
    struct weighing *weighing = argument;
    struct facts facts;

    (void)folder;
    if (names_check_leads_to(weighing->next, name, file) == 0)
        return 0;
    TRY(below_facts(file, &facts));
    weighing->bytes += (int64_t)(layout_blocks_for(facts.size) + 1) * BLOCK_BYTES;
    return 0;
}

int take_weigh(const struct history_use *use, int64_t number)
{
    AUTO(handle_release) struct handle *folder = NULL;
    AUTO(handle_release) struct handle *next_folder = NULL;
    struct snapshot next = {0};

    TRY(catalog_next_snapshot(use->catalog, number, &next));
    TRY(below_lookup_if_present(use->history->files.folder, snapshot_spell(number).text, &folder));
    TRY(below_lookup_if_present(use->history->files.folder, snapshot_spell(next.number).text,
                                &next_folder));
    struct weighing weighing = {next_folder, BLOCK_BYTES};

    TRY(folder && next_folder ? below_list(folder, weigh_file, &weighing) : 0);
    return database_run(use->catalog, "UPDATE snapshots SET own_bytes = ?2 WHERE number = ?1",
                        VALUES(value_number(number), value_number(weighing.bytes)));
}

static int link_file(struct handle *ledger, const char *name, struct handle *file, void *folder)
{
    (void)ledger;
    return published_is_name(name) ? whole_file_link(file, name, folder, name) : 0;
}

static int fill_folder(struct taking *taking)
{
    WITH_GATE(journal_gate(journal_current()));
    AUTO(handle_release) struct handle *folder = NULL;
    SCOPED(history_use_end) struct history_use use = {0};
    struct record_summary record = {0};
    struct timespec now;
    AS_SERVER;

    TRY(history_use(taking->history, true, &use));
    history_use_end(&use);
    /* By the clock, so that objects' notes stay true even if the catalog is lost. */
    clock_gettime(CLOCK_REALTIME, &now);
    taking->snapshot->number = MAX(history_facts(taking->history).last_number + 1,
                                   now.tv_sec * 1000 + now.tv_nsec / 1000000);
    TRY(take_remove_folder(taking->history, taking->snapshot->number));
    TRY(history_open_folder(taking->history, snapshot_spell(taking->snapshot->number).text, true,
                            &folder));
    TRY(below_lookup(taking->home, VOLUME_RECORD_NAME, NULL, &taking->record));
    const int result =
        whole_file_link(taking->record, VOLUME_RECORD_NAME, folder, VOLUME_RECORD_NAME);

    TRY(result == -ENOENT || result == -ESTALE ? -EAGAIN : result); /* it has been replaced */
    (void)!epochs_peek_record(folder, &record);
    taking->epoch = record.epoch;
    TRY(taking->ledger ? below_list(taking->ledger, link_file, folder) : 0);
    return journal_sync_xattrs(journal_current());
}

static int add_row(const struct history_use *use, const struct taking *taking)
{
    const struct snapshot *snapshot = taking->snapshot;
    const int64_t previous = history_facts(taking->history).latest;

    TRY(database_run(use->catalog,
                     "INSERT INTO snapshots (number, name, kind, maker, time, ends, epoch)"
                     " VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7)",
                     VALUES(value_number(snapshot->number), value_text(snapshot->name),
                            value_number(snapshot->kind), value_text(taking->maker),
                            value_number(snapshot->time), value_number(snapshot->ends),
                            value_number(taking->epoch))));
    TRY(database_run(
        use->catalog, "UPDATE counters SET last_number = ?1, last_run = iif(?2, ?3, last_run)",
        VALUES(value_number(snapshot->number), value_number(snapshot->kind == SNAPSHOT_SCHEDULED),
               value_number(snapshot->time))));
    TRY(previous ? take_weigh(use, previous) : 0);
    return take_weigh(use, snapshot->number);
}

/* This alone keeps writers waiting. */
static int commit(const struct taking *taking)
{
    TRY(history_pause(taking->history));
    AUTO(history_resume) __attribute__((unused)) struct history *paused = taking->history;
    WITH_GATE(journal_gate(journal_current()));
    SCOPED(history_use_end) struct history_use use = {0};
    const int result = names_check_leads_to(taking->home, VOLUME_RECORD_NAME, taking->record)
                           ?: names_check_leads_to(taking->home, PUBLISHED_NAME, taking->ledger);

    TRY(result == -ECONFLICT ? -EAGAIN : result);
    TRY(history_use(taking->history, false, &use));
    TRY(database_begin(use.catalog));
    return history_commit(&use, add_row(&use, taking), NULL);
}

static int abandon(struct history *history, int64_t number)
{
    WITH_GATE(journal_gate(journal_current()));

    return take_remove_folder(history, number);
}

int take_snapshot(struct history *history, struct snapshot *snapshot, const char *maker)
{
    SCOPED(taking_clear) struct taking taking = {history, snapshot, .maker = maker};

    snapshot->number = 0;
    TRY(journal_check(journal_current()));
    TRY(history_open_home(history, &taking.home));
    TRY(below_lookup_if_present(taking.home, PUBLISHED_NAME, &taking.ledger));
    /* So the ledger has no state that the snapshot lacks, and no header names a later one. */
    if (taking.ledger)
        lock_set_share(&taking.lock, handle_key(taking.ledger));
    const int result = fill_folder(&taking) ?: commit(&taking);

    /* A commit that has failed on the disk may count after a restart. */
    if (result < 0 && result != -EIO && snapshot->number && abandon(history, snapshot->number) < 0)
        history->is_swept = false;
    return result;
}

int take_extend(struct history *history, int64_t number, int64_t ends, const char *maker)
{
    WITH_GATE(journal_gate(journal_current()));
    SCOPED(history_use_end) struct history_use use = {0};

    TRY(history_use(history, false, &use));
    TRY(database_begin(use.catalog));
    return history_commit(
        &use,
        database_run(use.catalog,
                     "UPDATE snapshots SET ends = ?2, maker = iif(maker = '', ?3, maker)"
                     " WHERE number = ?1 AND ends < ?2",
                     VALUES(value_number(number), value_number(ends), value_text(maker))),
        NULL);
}

int take_is_outdated(struct history *history, int64_t number)
{
    AUTO(handle_release) struct handle *home = NULL;
    AUTO(handle_release) struct handle *folder = NULL;
    AUTO(handle_release) struct handle *record = NULL;
    AUTO(handle_release) struct handle *own = NULL;
    SCOPED(history_use_end) struct history_use use = {0};

    TRY(history_open_home(history, &home));
    TRY(below_lookup(home, VOLUME_RECORD_NAME, NULL, &record));
    if (history_open_folder(history, snapshot_spell(number).text, false, &folder) < 0 ||
        below_lookup(folder, VOLUME_RECORD_NAME, NULL, &own) < 0 ||
        whole_file_same(own, record) <= 0)
        return 1;
    TRY(history_use(history, false, &use));
    return database_number(use.catalog, "SELECT 1 FROM states WHERE until >= ?1",
                           VALUES(value_number(number)), &(int64_t){0});
}

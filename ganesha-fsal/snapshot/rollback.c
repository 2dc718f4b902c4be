#include "ganesha-fsal/snapshot/rollback.h"

#include "format/published.h"
#include "ganesha-fsal/journal/journal.h"
#include "ganesha-fsal/lease/holders.h"
#include "ganesha-fsal/members.h"
#include "ganesha-fsal/published/folder.h"
#include "ganesha-fsal/snapshot/expire.h"
#include "ganesha-fsal/snapshot/revert.h"
#include "ganesha-fsal/snapshot/successors.h"
#include "ganesha-fsal/snapshot/take.h"
#include "ganesha-fsal/transaction/create.h"
#include "ganesha-fsal/transaction/names.h"
#include "ganesha-fsal/usage/counts.h"
#include "ganesha-fsal/whole_file.h"

#include <poll.h>

#define UNDO_PREFIX "before-rollback-"

enum {
    UNDO_SECONDS = 14 * 86400,
    RETRY_MS = 20,
};

/* Whether a call with this result is to be made again, after the pause that this makes. */
static bool is_delayed(int result)
{
    return result == -EAGAIN && !export_current()->is_ending && poll(NULL, 0, RETRY_MS) == 0;
}

static int store_number(struct history *history, int64_t number)
{
    return history_store(history, KEY_ROLLBACK,
                         span_of(&(uint64_t){htobe64(number)}, number ? sizeof number : 0));
}

static int take_undo(struct history *history)
{
    const int64_t now = time(NULL);
    struct snapshot undo = {.kind = SNAPSHOT_MANUAL, .time = now, .ends = now + UNDO_SECONDS};
    char stamp[SNAPSHOT_NAME_BYTES];
    int result = 1;

    snapshot_name_of_time(now, stamp);
    /* A client may have taken the name. */
    for (unsigned count = 0; result > 0; count++) {
        SCOPED(history_use_end) struct history_use use = {0};

        (void)snprintf(undo.name, sizeof undo.name, UNDO_PREFIX "%.20s%s%.0u", stamp,
                       count ? "-" : "", count);
        TRY(history_use(history, false, &use));
        TRY(result = catalog_find_snapshot(use.catalog, undo.name, &(struct snapshot){0}));
    }
    do
        result = take_snapshot(history, &undo, "");
    while (is_delayed(result));
    return result;
}

static int discard_later(struct history *history, int64_t number)
{
    while (history_facts(history).latest > number)
        TRY(expire_delete(history, history_facts(history).latest));
    return 0;
}

static int hold_updates(struct history *history, int64_t number, bool discards)
{
    struct members *members;
    int result;

    if (history_facts(history).rollback)
        return store_number(history, number);
    TRY(members_of_id(history->key.id, &members));
    do
        result = holders_recall_all(members);
    while (is_delayed(result));
    TRY(result);
    AUTO(holders_resume) __attribute__((unused)) struct members *hushed = members;

    /* The snapshot comes first, so that a crash leaves no rollback that cannot be undone. */
    history_shut(history, true);
    result = (discards ? 0 : take_undo(history)) ?: store_number(history, number);
    history_shut(history, false);
    return result;
}

static struct disk *borrow_spare(void)
{
    struct disk *disk = journal_disk(journal_current());

    disk_borrow_spare(disk);
    return disk;
}

DEFINE_AUTO(struct disk, disk_return_spare)

int rollback_begin(struct history *history, int64_t number, bool discards)
{
    AUTO(disk_return_spare) __attribute__((unused)) struct disk *lender = borrow_spare();

    TRY(hold_updates(history, number, discards));
    return discards ? discard_later(history, number) : 0;
}

/* Gives the directory a link to the file, in one step. */
static int put_back(struct handle *file, struct handle *directory, const char *name)
{
    AUTO(handle_release) struct handle *old = NULL;
    AUTO(handle_release) struct handle *link = NULL;
    const struct snapshot_digits temp = snapshot_spell((int64_t)file->base.fileid);

    TRY(below_lookup_if_present(directory, name, &old));
    if (whole_file_same(old, file) > 0)
        return 0;
    WITH_GATE(journal_gate(journal_current()));

    TRY(below_remove_if_present(temp_dir_current(), temp.text));
    TRY(whole_file_link(file, name, temp_dir_current(), temp.text));
    TRY(below_lookup(temp_dir_current(), temp.text, NULL, &link));
    TRY(whole_file_make_way(directory, name, old));
    return below_rename(link, temp_dir_current(), temp.text, directory, name);
}

static int put_back_published(struct handle *own, const char *name, struct handle *file,
                              void *ledger)
{
    (void)own;
    return published_is_name(name) ? put_back(file, ledger, name) : 0;
}

static int drop_later(struct handle *ledger, const char *name, struct handle *file, void *own)
{
    WITH_GATE(journal_gate(journal_current()));

    const int result = names_check_absent(own, name);

    return result == 0 ? below_unlink(ledger, name, file) : result == -EEXIST ? 0 : result;
}

static int revert_ledger(struct handle *home, struct handle *own)
{
    SCOPED(folder_close) struct folder ledger = {0};

    TRY(folder_open(home, &ledger));
    TRY(below_list(own, put_back_published, ledger.handle));
    TRY(below_list(ledger.handle, drop_later, own));
    if (names_check_absent(own, PUBLISHED_INDEX_NAME) < 0)
        return 0;
    WITH_GATE(journal_gate(journal_current()));

    return below_unlink(home, PUBLISHED_NAME, ledger.handle);
}

/* Leaves *out zeroed if it is missing or damaged. Only its epochs may be used. */
static int read_record(const struct history_use *use, int64_t number, struct record *out)
{
    AUTO(handle_release) struct handle *folder = NULL;
    AUTO(handle_release) struct handle *file = NULL;
    AUTO_FREE uint8_t *bytes = gsh_malloc(RECORD_BYTES_MAX);
    size_t size = RECORD_BYTES_MAX;
    const int result =
        below_lookup(use->history->files.folder, snapshot_spell(number).text, NULL, &folder)
            ?: below_read_file(folder, VOLUME_RECORD_NAME, &file, bytes, &size)
            ?: record_decode(span_of(bytes, size), out);

    return result == -ENOENT || result == -EBADMSG || result == -EPROTONOSUPPORT ? 0 : result;
}

/*
 * After a rollback, an epoch's number is used again for another key. But each key wraps the one
 * before it, and all records that descend from it repeat those bytes.
 */
static int has_key_of(const struct history_use *use, const struct record *restored, int64_t number)
{
    SCOPED(record_clear) struct record own = {0};

    TRY(read_record(use, number, &own));
    const uint32_t epoch = own.summary.epoch;

    if (epoch < 2 || !restored->summary.epoch)
        return 1;
    return epoch <= restored->summary.epoch &&
           memcmp(own.past[epoch - 2].key, restored->past[epoch - 2].key, WRAPPED_KEY_BYTES) == 0;
}

/* Where a record is damaged, only the numbers of the epochs tell. */
static int mark_foreign(const struct history_use *use, int64_t number)
{
    SCOPED(record_clear) struct record restored = {0};
    struct snapshot each = {0};
    int found;

    TRY(read_record(use, number, &restored));
    while ((found = catalog_next_snapshot(use->catalog, each.number, &each)) > 0) {
        const int has_key = has_key_of(use, &restored, each.number);

        TRY(has_key);
        TRY(database_run(
            use->catalog,
            "UPDATE snapshots SET is_foreign = NOT ?3 OR epoch >"
            " (SELECT epoch FROM snapshots WHERE number = ?2) WHERE number = ?1",
            VALUES(value_number(each.number), value_number(number), value_number(has_key))));
    }
    return found;
}

static int revert_catalog(struct history *history, int64_t number)
{
    WITH_GATE(journal_gate(journal_current()));
    SCOPED(history_use_end) struct history_use use = {0};

    TRY(history_use(history, false, &use));
    TRY(database_begin(use.catalog));
    return history_commit(
        &use, mark_foreign(&use, number) ?: successors_forget(use.catalog, number), NULL);
}

static int revert_record(struct history *history, struct handle *home, int64_t number)
{
    AUTO(handle_release) struct handle *own = NULL;
    AUTO(handle_release) struct handle *record = NULL;
    struct members *members;

    TRY(history_open_folder(history, snapshot_spell(number).text, false, &own));
    TRY(below_lookup(own, VOLUME_RECORD_NAME, NULL, &record));
    TRY(revert_catalog(history, number));
    TRY(revert_ledger(home, own));
    TRY(put_back(record, home, VOLUME_RECORD_NAME));
    handle_invalidate(home, FSAL_UP_INVALIDATE_CACHE);
    epochs_forget(history->key.id);
    return members_of_directory(home, &members);
}

int rollback_finish(struct history *history)
{
    const struct history_facts facts = history_facts(history);
    AUTO(handle_release) struct handle *home = NULL;
    AUTO(disk_return_spare) __attribute__((unused)) struct disk *lender = borrow_spare();
    struct journal *journal = journal_current();
    int result;
    AS_SERVER;

    while (history_facts(history).has_deleted)
        TRY(export_current()->is_ending ? -ECANCELED : expire_step(history));
    TRY(history_open_home(history, &home));
    do
        result = past_relocate(history);
    while (is_delayed(result));
    TRY(result);
    /* So that no record of the volume is left to replay over what comes now. */
    TRY(journal_checkpoint(journal));
    counts_doubt(history->account);
    TRY(revert_tree(history, facts.rollback));
    TRY(revert_record(history, home, facts.rollback));
    TRY(journal_checkpoint(journal));
    counts_doubt(history->account);
    return store_number(history, 0);
}

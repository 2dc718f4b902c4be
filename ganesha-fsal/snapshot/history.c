#include "ganesha-fsal/snapshot/history.h"

#include "common/clock.h"
#include "ganesha-fsal/below_xattr.h"
#include "ganesha-fsal/journal/journal.h"
#include "ganesha-fsal/usage/counts.h"
#include "ganesha-fsal/usage/quota.h"

#define PAUSE_NS (40 * NS_PER_MS)

enum {
    PAUSES_AT_FIRST = 16, /* after which each may last twice as long as the one before */
    DOUBLINGS_MAX = 8,
};

static pthread_mutex_t table_lock = PTHREAD_MUTEX_INITIALIZER;
static struct history *table;

struct history_facts history_facts(struct history *history)
{
    WITH_LOCK(&history->lock);

    return history->facts;
}

void history_note_run(struct history *history, int64_t time)
{
    WITH_LOCK(&history->lock);

    history->facts.last_run = time;
}

void history_shut(struct history *history, bool is_shut)
{
    WITH_LOCK(&history->lock);

    history->is_shut = is_shut;
}

int history_open_home(struct history *history, struct handle **out)
{
    const struct history_facts facts = history_facts(history);

    return below_find(wire_span(&facts.home), out);
}

static int open_child(struct handle *parent, const char *name, bool may_make, struct handle **out)
{
    const int result = below_lookup(parent, name, NULL, out);
    AS_SERVER;

    if (result != -ENOENT || !may_make)
        return result;
    TRY(below_mkdir(parent, name, HISTORY_MODE, out));
    return below_sync_on_ceph(parent, NULL);
}

int history_open_folder(struct history *history, const char *name, bool may_make,
                        struct handle **out)
{
    AUTO(handle_release) struct handle *home = NULL;
    AUTO(handle_release) struct handle *folder = NULL;

    TRY(history_open_home(history, &home));
    TRY(open_child(home, HISTORY_NAME, may_make, name ? &folder : out));
    return name ? open_child(folder, name, may_make, out) : 0;
}

/* The functions from here to load need the catalog's lock. */

static void close_catalog(struct history *history)
{
    if (history->catalog)
        catalog_files_close(&history->files, TAKE(history->catalog));
}

static int open_catalog(struct history *history, struct handle *home, bool may_make)
{
    AUTO(handle_release) struct handle *folder = NULL;
    AUTO(handle_release) struct handle *file = NULL;

    TRY(open_child(home, HISTORY_NAME, may_make, &folder));
    if (!may_make)
        TRY(below_lookup(folder, CATALOG_NAME, NULL, &file));
    history->used_ns = clock_now_ns();
    const int result = catalog_files_open(&history->files, folder, &history->catalog);

    if (result != -EPROTONOSUPPORT)
        return result;
    LogCrit(COMPONENT_FSAL,
            "the volume at inode %" PRIu64 " has snapshots of a later version of rtnfs, and takes "
            "no writes; upgrade this server",
            home->base.fileid);
    return -ENOTSUP;
}

static int read_counters(struct database *catalog, struct history_facts *facts)
{
    AUTO(database_done) sqlite3_stmt *row = NULL;

    TRY(catalog_sum_up(catalog, &facts->summary));
    TRY(database_query(catalog,
                       "SELECT last_number, last_run,"
                       " (SELECT number FROM snapshots WHERE +name NOT NULL ORDER BY number DESC),"
                       " EXISTS (SELECT 1 FROM snapshots WHERE name IS NULL) FROM counters",
                       NULL, &row));
    TRY(database_next(row) ?: DATABASE_DAMAGED);
    facts->last_number = sqlite3_column_int64(row, 0);
    facts->last_run = sqlite3_column_int64(row, 1);
    facts->latest = sqlite3_column_int64(row, 2);
    facts->has_deleted = sqlite3_column_int(row, 3);
    facts->has_catalog = true;
    return 0;
}

static void take_up(struct history *history, const struct history_facts *facts,
                    struct usage_pass *pass)
{
    quota_set_held(history->account, facts->summary.bytes, pass);
    WITH_LOCK(&history->lock);
    const int64_t last_run = history->facts.last_run ?: facts->last_run;

    history->facts = *facts;
    history->facts.last_run = last_run;
}

/* Gives no bytes if there is no such xattr. */
static int read_xattr(struct handle *home, const char *key, struct xattr_value *stored,
                      struct span *out)
{
    const int result = below_xattr_get(home, key, stored);

    *out = span_of(stored->bytes, result < 0 ? 0 : stored->size);
    return result == -ENODATA ? 0 : result;
}

static int read_xattrs(struct handle *home, struct history_facts *facts)
{
    struct xattr_value stored;
    struct span value;

    TRY(read_xattr(home, KEY_SCHEDULE, &stored, &value));
    if (schedule_decode(value, &facts->summary.schedule) < 0)
        facts->summary.schedule = (struct schedule){0};
    TRY(read_xattr(home, KEY_HISTORY_DAMAGED, &stored, &value));
    facts->summary.is_damaged = value.size;
    TRY(read_xattr(home, KEY_ROLLBACK, &stored, &value));
    struct reader in = reader_of(value);

    return value.size && reader_u64(&in, (uint64_t *)&facts->rollback) < 0 ? -EIO : 0;
}

/* Updates go on without saving anything, so the snapshots must stay shut even after a restart. */
static int note_damage(struct handle *home)
{
    LogCrit(COMPONENT_FSAL,
            "the snapshots of the volume at inode %" PRIu64 " are damaged, and it gets no new "
            "ones; restore the server from a backup, or run `rtnfs server snapshot reset`",
            home->base.fileid);
    TRY(below_xattr_set(home, KEY_HISTORY_DAMAGED, span_of_text("yes"), SETXATTR4_EITHER));
    TRY(below_sync_on_ceph(home, NULL));
    return journal_sync_xattrs(journal_current());
}

static int load(struct history *history, const struct wire_handle *wire)
{
    AUTO(handle_release) struct handle *home = NULL;
    struct history_facts facts = {.home = *wire};
    int result = 0;

    TRY(below_find(wire_span(wire), &home));
    TRY(read_xattrs(home, &facts));
    if (facts.summary.is_damaged)
        close_catalog(history);
    else if (!history->catalog)
        result = open_catalog(history, home, false);
    if (result == 0 && !facts.summary.is_damaged)
        result = read_counters(history->catalog, &facts);
    if (result == DATABASE_DAMAGED) {
        facts = (struct history_facts){*wire, .summary.is_damaged = true};
        result = note_damage(home) ?: read_xattrs(home, &facts);
    }
    TRY(result == -ENOENT ? 0 : result);
    take_up(history, &facts, NULL);
    return 0;
}

static struct history *find(const uint8_t *volume_id, struct account *account)
{
    const struct volume_key key = volume_key_of(volume_id);
    WITH_LOCK(&table_lock);
    struct history *history;

    HASH_FIND(hh, table, &key, sizeof key, history);
    if (history)
        return history;
    history = gsh_malloc(sizeof *history);
    *history = (struct history){key,
                                account,
                                .managing = PTHREAD_MUTEX_INITIALIZER,
                                .catalog_lock = PTHREAD_MUTEX_INITIALIZER,
                                .lock = PTHREAD_MUTEX_INITIALIZER,
                                .changed = PTHREAD_COND_INITIALIZER};
    HASH_ADD(hh, table, key, sizeof key, history);
    if (!history->hh.tbl)
        abort(); /* as gsh_malloc does */
    return history;
}

static bool is_at(struct history *history, const struct wire_handle *home)
{
    WITH_LOCK(&history->lock);

    return span_equal(wire_span(&history->facts.home), wire_span(home));
}

int history_find(const uint8_t *volume_id, struct history **out)
{
    struct account *account;
    struct wire_handle home;

    TRY(counts_find(volume_id, &account));
    TRY(counts_home(account, &home));
    *out = find(volume_id, account);
    if (is_at(*out, &home))
        return 0;
    WITH_LOCK(&(*out)->catalog_lock);

    if (is_at(*out, &home))
        return 0;
    close_catalog(*out);
    return load(*out, &home);
}

struct history *history_next(const struct history *after)
{
    WITH_LOCK(&table_lock);
    struct history *next = after ? after->hh.next : table;

    while (next && !inode_key_equal(next->key.export, export_current()->root))
        next = next->hh.next;
    return next;
}

void history_forget(struct history *history)
{
    WITH_LOCK(&history->managing);

    history_rest(history, INT64_MAX);
    take_up(history, &(struct history_facts){0}, NULL);
}

void history_free_all(void)
{
    for (struct history *history; (history = history_next(NULL)); gsh_free(history)) {
        history_rest(history, INT64_MAX);
        WITH_LOCK(&table_lock);

        HASH_DEL(table, history);
    }
}

int history_store(struct history *history, const char *key, struct span value)
{
    AUTO(handle_release) struct handle *home = NULL;
    WITH_GATE(journal_gate(journal_current()));
    WITH_LOCK(&history->catalog_lock);
    const struct history_facts facts = history_facts(history);

    TRY(history_open_home(history, &home));
    const int result = value.size ? below_xattr_set(home, key, value, SETXATTR4_EITHER)
                                  : below_xattr_remove(home, key);

    TRY(result == -ENODATA ? 0 : result);
    TRY(below_sync_on_ceph(home, NULL));
    TRY(journal_sync_xattrs(journal_current()));
    return load(history, &facts.home);
}

int history_judge(struct history *history, int result)
{
    AUTO(handle_release) struct handle *home = NULL;

    if (result != DATABASE_DAMAGED)
        return result;
    WITH_LOCK(&history->catalog_lock);
    const struct history_facts facts = history_facts(history);

    if (!facts.summary.is_damaged && history_open_home(history, &home) == 0 &&
        note_damage(home) == 0)
        (void)!load(history, &facts.home);
    return result;
}

static int make_ready(struct history *history, bool may_make)
{
    AUTO(handle_release) struct handle *home = NULL;
    const struct history_facts facts = history_facts(history);

    history->used_ns = clock_now_ns();
    if (facts.summary.is_damaged)
        return -EIO;
    if (history->catalog)
        return 0;
    TRY(history_open_home(history, &home));
    const int result = open_catalog(history, home, may_make);

    /* The server's administrator may have put other files there while it was closed. */
    if (result == 0 || result == -ENOENT)
        TRY(load(history, &facts.home));
    return result == 0 && history_facts(history).summary.is_damaged ? -EIO : result;
}

int history_use(struct history *history, bool may_make, struct history_use *out)
{
    pthread_mutex_lock(&history->catalog_lock);
    const int result = make_ready(history, may_make);

    if (result < 0)
        pthread_mutex_unlock(&history->catalog_lock);
    else
        *out = (struct history_use){history, history->catalog};
    return result;
}

void history_use_end(struct history_use *use)
{
    if (use->history)
        pthread_mutex_unlock(&use->history->catalog_lock);
    *use = (struct history_use){0};
}

int history_commit(const struct history_use *use, int result, struct usage_pass *pass)
{
    struct history_facts facts = history_facts(use->history);

    TRY(database_end(use->catalog, result < 0 ? result : read_counters(use->catalog, &facts)));
    take_up(use->history, &facts, pass);
    return 0;
}

static bool is_idle(struct history *history, int64_t since_ns)
{
    WITH_LOCK(&history->catalog_lock);

    return history->catalog && history->used_ns <= since_ns;
}

void history_rest(struct history *history, int64_t since_ns)
{
    struct gate *gate = journal_gate(journal_current());

    if (!is_idle(history, since_ns) || gate_enter(gate) < 0)
        return;
    AUTO(gate_leave) __attribute__((unused)) struct gate *entered = gate;
    WITH_LOCK(&history->catalog_lock);

    close_catalog(history);
}

int history_enter(const uint8_t *volume_id, struct history_pass *out)
{
    struct history *history;

    TRY(history_find(volume_id, &history));
    WITH_LOCK(&history->lock);
    const struct history_facts *facts = &history->facts;

    while (history->is_paused)
        pthread_cond_wait(&history->changed, &history->lock);
    if (facts->rollback || history->is_shut)
        return -EAGAIN;
    history->updates++;
    *out = (struct history_pass){history, facts->latest, facts->latest ? facts->last_number : 0,
                                 facts->summary.schedule.count};
    return 0;
}

void history_leave(struct history_pass *pass)
{
    struct history *history = TAKE(pass->history);

    if (!history)
        return;
    WITH_LOCK(&history->lock);

    if (!--history->updates && history->is_paused)
        pthread_cond_broadcast(&history->changed);
}

int history_pause(struct history *history)
{
    const unsigned late = history->missed_pauses - MIN(history->missed_pauses, PAUSES_AT_FIRST);
    const int64_t deadline_ns = clock_now_ns() + (PAUSE_NS << MIN(late, DOUBLINGS_MAX));
    WITH_LOCK(&history->lock);

    history->is_paused = true;
    while (history->updates && cond_wait_until(&history->changed, &history->lock, deadline_ns))
        continue;
    history->missed_pauses = history->updates ? history->missed_pauses + 1 : 0;
    if (!history->updates)
        return 0;
    history->is_paused = false;
    pthread_cond_broadcast(&history->changed);
    return -EAGAIN;
}

void history_resume(struct history *history)
{
    WITH_LOCK(&history->lock);

    history->is_paused = false;
    pthread_cond_broadcast(&history->changed);
}

#include "client-module/ledger/recent.h"
#include "client-module/ledger/state.h"
#include "common/clock.h"
#include "common/files.h"
#include "common/log.h"
#include "common/text.h"

#include <fcntl.h>
#include <string.h>

#define PATIENCE_NS (30 * NS_PER_S)
#define FLUSH_PAUSE_NS NS_PER_S

int ledger_explain(const char *folder, int result, struct fault *fault)
{
    if (result >= 0 || result == -ECANCELED)
        return result;
    if (result == -EBADMSG || result == -EXDEV)
        return FAIL(fault, FAULT_INTEGRITY,
                    "the ledger at '%.500s' %s, and was left as it is; move it away to start a new "
                    "one, and bring that up to date with 'rtnfs ledger import'",
                    folder, result == -EXDEV ? "belongs to another volume" : "is damaged");
    if (result == -EPROTONOSUPPORT)
        return FAIL(fault, FAULT_OTHER,
                    "the ledger at '%.500s' is in a newer format; upgrade rtnfs", folder);
    if (result == -EBUSY)
        return FAIL(fault, FAULT_OTHER,
                    "another rtnfs process keeps the ledger at '%.500s' locked; let it finish, or "
                    "end it",
                    folder);
    return FAIL(fault, FAULT_OTHER,
                "cannot keep the ledger at '%.500s': %s; make room or allow writing there, or "
                "set XDG_STATE_HOME to another folder; a mount also takes -o noledger",
                folder, strerror(-result));
}

/* Logs a failure, unless it is the one that lasts. Success ends the trouble. */
static void set_trouble(struct ledger *ledger, int result)
{
    struct fault fault = {0};
    bool is_news;

    result = ledger_explain(ledger->folder, result, &fault);
    {
        WITH_LOCK(&ledger->trouble_lock);

        is_news = strcmp(fault.text, ledger->trouble.text) != 0;
        ledger->trouble = fault;
    }
    if (is_news && result < 0)
        log_error("%s", fault.text);
    else if (is_news)
        log_info("the ledger is being kept again");
}

struct fault ledger_trouble(struct ledger *ledger)
{
    WITH_LOCK(&ledger->trouble_lock);

    return ledger->trouble;
}

const char *ledger_folder(const struct ledger *ledger)
{
    return ledger->folder;
}

int ledger_with_lock(struct ledger *ledger, ledger_work *work, void *argument)
{
    WITH_LOCK(&ledger->lock);
    /* One caller waits for a process that is stopped. Those behind it do not wait again. */
    int result =
        recent_lock(ledger->recent, RECENT_ACCESS, F_WRLCK, ledger->stalled ? 0 : PATIENCE_NS);

    if (ledger->stalled && result == 0)
        set_trouble(ledger, 0);
    ledger->stalled = result == -EBUSY;
    TRY(result);
    result = work(ledger, argument);
    TRY(recent_lock(ledger->recent, RECENT_ACCESS, F_UNLCK, 0));
    return result;
}

/*
 * A deleted object comes back only through an old state of a directory, which that directory's own
 * entry gives away. But another client may have moved it out of one that we have not looked at
 * since. So only a homegrown object can be forgotten at once.
 */
static int flush_entry(void *context, const struct ledger_entry *entry)
{
    struct tables *tables = context;
    struct ledger_entry held;

    if (entry->flags == (LEDGER_GONE | LEDGER_HOMEGROWN))
        return tables_delete(tables, entry->id);
    /* A power cut can bring back recent entries that had been cleared. */
    TRY(tables_get(tables, entry->id, &held));
    return entry->generation < held.generation ? 0 : tables_put(tables, entry);
}

struct deferred {
    ledger_work *work;
    void *argument;
};

/* argument is work to commit along with the recent entries, or NULL. */
static int flush_recent(struct ledger *ledger, void *argument)
{
    const struct deferred *deferred = argument;
    int result;

    TRY(tables_begin(ledger->tables));
    result = recent_each(ledger->recent, flush_entry, ledger->tables);
    if (result == 0 && deferred)
        result = deferred->work(ledger, deferred->argument);
    TRY(tables_end(ledger->tables, result));
    return recent_clear(ledger->recent);
}

int ledger_transact(struct ledger *ledger, ledger_work *work, void *argument)
{
    return ledger_with_lock(ledger, flush_recent, &(struct deferred){work, argument});
}

int ledger_locate(const uint8_t volume_id[VOLUME_ID_BYTES], char out[PATH_MAX])
{
    char id[2 * VOLUME_ID_BYTES + 1];

    text_hex(volume_id, VOLUME_ID_BYTES, id);
    return state_path("ledgers", id, out);
}

static int load(struct ledger *ledger, void *unused)
{
    (void)unused;
    TRY(tables_open(ledger->folder, ledger->volume_id, &ledger->tables));
    TRY(recent_prepare(ledger->recent));
    return flush_recent(ledger, NULL);
}

static int attach(struct ledger *ledger)
{
    char path[PATH_MAX];

    TRY(ledger_locate(ledger->volume_id, ledger->folder));
    TRY(directory_make_all(ledger->folder, 0700));
    TRY(text_format(path, sizeof path, "%s/recent", ledger->folder));
    ledger->recent = open(path, O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600);
    if (ledger->recent < 0)
        return -errno;
    TRY(recent_lock(ledger->recent, RECENT_PRESENCE, F_RDLCK, PATIENCE_NS));
    return ledger_with_lock(ledger, load, NULL);
}

static void ledger_free(struct ledger *ledger)
{
    if (ledger->tables)
        tables_close(ledger->tables);
    close_scoped(&ledger->recent);
    free(ledger);
}
DEFINE_AUTO(struct ledger, ledger_free)

int ledger_open(const uint8_t volume_id[VOLUME_ID_BYTES], struct ledger **out, struct fault *fault)
{
    AUTO(ledger_free) struct ledger *ledger = malloc(sizeof *ledger);

    if (!ledger)
        return -ENOMEM;
    *ledger = (struct ledger){
        .folder = STATE_FOLDER_USUAL,
        .recent = -1,
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .trouble_lock = PTHREAD_MUTEX_INITIALIZER,
    };
    memcpy(ledger->volume_id, volume_id, VOLUME_ID_BYTES);
    TRY(ledger_explain(ledger->folder, attach(ledger), fault));
    *out = TAKE(ledger);
    return 0;
}

void ledger_close(struct ledger *ledger)
{
    int result = ledger_with_lock(ledger, flush_recent, NULL);

    if (result < 0)
        set_trouble(ledger, result);
    ledger_free(ledger);
}

/* One use of one object's entry. */
struct lookup {
    const uint8_t *id;
    struct ledger_entry *held;
    off_t place;
    const struct ledger_entry *seen;
    uint64_t own_writer;
};

static int find(struct ledger *ledger, void *argument)
{
    struct lookup *lookup = argument;
    int found = recent_find(ledger->recent, lookup->id, lookup->held, &lookup->place);

    TRY(found);
    if (ledger->walking)
        TRY(tables_unmark(ledger->tables, lookup->id));
    return found ? 0 : tables_get(ledger->tables, lookup->id, lookup->held);
}

static int make_room(struct ledger *ledger, struct lookup *lookup)
{
    struct ledger_entry absent;
    int result = flush_recent(ledger, NULL);

    if (result < 0)
        ledger->next_flush_ns = clock_now_ns() + FLUSH_PAUSE_NS;
    TRY(result);
    set_trouble(ledger, 0);
    return recent_find(ledger->recent, lookup->id, &absent, &lookup->place);
}

/* The volume stays usable on a full disk. What was held stays, and the entry is lost. */
static void keep(struct ledger *ledger, struct lookup *lookup, const struct ledger_entry *entry)
{
    int result = 0;

    if (lookup->place < 0 && clock_now_ns() < ledger->next_flush_ns)
        return;
    if (lookup->place < 0)
        result = make_room(ledger, lookup);
    if (result >= 0)
        result = recent_put(ledger->recent, lookup->place, entry);
    if (result < 0)
        set_trouble(ledger, result);
}

static bool is_homegrown(const struct lookup *lookup)
{
    const struct ledger_entry *seen = lookup->seen;

    if (lookup->held->generation && !(lookup->held->flags & LEDGER_HOMEGROWN))
        return false;
    for (unsigned i = 0; i < seen->writer_count; i++)
        if (seen->writers[i].generation > lookup->held->generation &&
            seen->writers[i].id != lookup->own_writer)
            return false;
    return true;
}

static int note(struct ledger *ledger, void *argument)
{
    struct lookup *lookup = argument;
    struct ledger_entry entry = *lookup->seen;
    enum ledger_order order;

    TRY(find(ledger, lookup));
    order = ledger_entry_compare(lookup->held, &entry);
    entry.flags = (entry.flags & LEDGER_GONE) | (is_homegrown(lookup) ? LEDGER_HOMEGROWN : 0);
    if (order == LEDGER_NEWER || (order == LEDGER_SAME && entry.flags != lookup->held->flags))
        keep(ledger, lookup, &entry);
    return 0;
}

static int run_lookup(struct ledger *ledger, ledger_work *work, struct lookup lookup)
{
    int result = ledger_with_lock(ledger, work, &lookup);

    if (result < 0)
        set_trouble(ledger, result);
    return result < 0 ? -EIO : 0;
}

int ledger_recall(struct ledger *ledger, const uint8_t id[OBJECT_ID_BYTES],
                  struct ledger_entry *out)
{
    return run_lookup(ledger, find, (struct lookup){.id = id, .held = out});
}

int ledger_note(struct ledger *ledger, const struct ledger_entry *seen, uint64_t own_writer,
                struct ledger_entry *held)
{
    return run_lookup(
        ledger, note,
        (struct lookup){.id = seen->id, .held = held, .seen = seen, .own_writer = own_writer});
}

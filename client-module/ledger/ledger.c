#include "client-module/ledger/recent.h"
#include "client-module/ledger/state.h"
#include "common/clock.h"
#include "common/files.h"
#include "common/log.h"
#include "common/text.h"

#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>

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
    if (result == -ETXTBSY)
        return FAIL(fault, FAULT_OTHER,
                    "an older rtnfs is using the ledger at '%.500s'; unmount its mounts of the "
                    "volume, and mount them again",
                    folder);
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

void ledger_set_trouble(struct ledger *ledger, int result)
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

int ledger_open_subfolder(const struct ledger *ledger, const char *name)
{
    char path[PATH_MAX];

    if (text_format(path, sizeof path, "%s/%s", ledger->folder, name) < 0 ||
        (mkdir(path, 0700) < 0 && errno != EEXIST))
        return -1;
    return open(path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
}

int ledger_with_lock(struct ledger *ledger, ledger_work *work, void *argument)
{
    WITH_LOCK(&ledger->lock);
    /* One caller waits for a process that is stopped. Those behind it do not wait again. */
    int result =
        recent_lock(ledger->recent, RECENT_ACCESS, F_WRLCK, ledger->stalled ? 0 : PATIENCE_NS);

    if (ledger->stalled && result == 0)
        ledger_set_trouble(ledger, 0);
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
static int flush_entry(void *context, struct ledger_entry *recent)
{
    struct tables *tables = context;
    struct ledger_entry entry = *recent;
    struct ledger_entry held;

    /* A power cut can bring back recent entries that had been cleared. */
    TRY(tables_get(tables, entry.id, &held));
    if (entry.generation < held.generation)
        return 0;
    if (entry.flags & LEDGER_UNPUBLISHED)
        TRY(tables_put_unpublished(tables, &entry));
    entry.flags &= ~LEDGER_UNPUBLISHED;
    if ((entry.flags & LEDGER_GONE) && (entry.flags & LEDGER_HOMEGROWN))
        return tables_delete(tables, entry.id);
    return tables_put(tables, &entry);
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
    result = recent_each(ledger->recent, flush_entry, ledger->tables)
                 ?: overflow_each(ledger->overflow, flush_entry, ledger->tables) ?: pins_save(ledger);
    if (result == 0 && deferred)
        result = deferred->work(ledger, deferred->argument);
    TRY(tables_end(ledger->tables, result));
    overflow_clear(&ledger->overflow);
    pins_clear_unsaved(ledger);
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

/* A process of an older release would take the entries of this one for damage. */
static int upgrade(struct ledger *ledger)
{
    const int result = recent_lock(ledger->recent, RECENT_PRESENCE, F_WRLCK, 0);

    TRY(result == -EBUSY ? -ETXTBSY : result);
    TRY(tables_upgrade(ledger->tables));
    return recent_lock(ledger->recent, RECENT_PRESENCE, F_UNLCK, 0);
}

static int load(struct ledger *ledger, void *unused)
{
    const int is_old = tables_open(ledger->folder, ledger->volume_id, &ledger->tables);

    (void)unused;
    TRY(is_old);
    TRY(recent_prepare(ledger->recent));
    TRY(is_old ? upgrade(ledger) : 0);
    TRY(mark_open(ledger));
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
    TRY(ledger_with_lock(ledger, load, NULL));
    return recent_lock(ledger->recent, RECENT_PRESENCE, F_RDLCK, PATIENCE_NS);
}

static void ledger_free(struct ledger *ledger)
{
    if (ledger->tables)
        tables_close(ledger->tables);
    close_scoped(&ledger->recent);
    close_scoped(&ledger->mark);
    overflow_clear(&ledger->overflow);
    pins_clear_unsaved(ledger);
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
        .mark = -1,
        .may_have_unpublished = true,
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
        ledger_set_trouble(ledger, result);
    ledger_free(ledger);
}

int ledger_flush(struct ledger *ledger)
{
    if (clock_now_ns() < ledger->next_flush_ns)
        return -ENOSPC;
    const int result = flush_recent(ledger, NULL);

    if (result < 0)
        ledger->next_flush_ns = clock_now_ns() + FLUSH_PAUSE_NS;
    ledger_set_trouble(ledger, result);
    return result;
}

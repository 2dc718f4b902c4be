#include "ganesha-fsal/journal/journal.h"

#include "ganesha-fsal/journal/logfile.h"
#include "ganesha-fsal/journal/recover.h"
#include "ganesha-fsal/request.h"

#include <utlist.h>

struct journal {
    struct disk disk;
    struct wire_handle root;
    struct logfile log; /* the leader's alone */
    unsigned updates;   /* the leader's alone: how many the log holds */
    struct gate gate;
    struct numbers *numbers;
    struct accounts *accounts;

    pthread_mutex_t mutex;
    pthread_cond_t changed;
    pthread_cond_t all_applied;
    struct journal_entry *queue; /* under mutex: not yet taken by a leader, oldest first */
    bool led;                    /* under mutex: somebody is the leader */
    bool stopped;                /* under mutex: a sync has failed */
    unsigned unapplied;          /* under mutex: durable records that are not yet applied */
};

/* What one sync serves. */
struct batch {
    struct journal_entry *entries[LOG_BATCH_MAX];
    struct iovec pieces[LOG_BATCH_MAX];
    size_t count;
    size_t bytes;
    bool inodes;
};

struct journal *journal_current(void)
{
    return export_current()->journal;
}

struct disk *journal_disk(struct journal *journal)
{
    return &journal->disk;
}

struct numbers *journal_numbers(struct journal *journal)
{
    return journal->numbers;
}

struct accounts *journal_accounts(struct journal *journal)
{
    return journal->accounts;
}

struct gate *journal_gate(struct journal *journal)
{
    return &journal->gate;
}

int journal_check(struct journal *journal)
{
    WITH_LOCK(&journal->mutex);

    return journal->stopped ? -EROFS : 0;
}

/* A failed sync may have dropped dirty pages, and a second one would not say so. */
static void stop(struct journal *journal, int result)
{
    LogCrit(COMPONENT_FSAL,
            "cannot make a transaction durable: %s; the export takes no more writes, so check "
            "its disk and restart the server",
            strerror(-result));
    journal->stopped = true;
    request_note_read_only();
}

static int empty_log(struct journal *journal)
{
    TRY(disk_sync_export(&journal->disk));
    TRY(numbers_save(journal->numbers));
    TRY(accounts_save(journal->accounts, journal->log.salt));
    journal->updates = 0;
    return logfile_reset(&journal->log, wire_span(&journal->root));
}

static void await_all_applied(struct journal *journal)
{
    WITH_LOCK(&journal->mutex);

    while (journal->unapplied)
        pthread_cond_wait(&journal->all_applied, &journal->mutex);
}

/* For the leader. Applying a durable record never waits for a leader, so this cannot deadlock. */
static int checkpoint(struct journal *journal)
{
    await_all_applied(journal);
    return empty_log(journal);
}

static void take_batch(struct journal *journal, struct batch *batch)
{
    while (journal->queue && batch->count < LOG_BATCH_MAX && batch->bytes < LOG_RECORD_BYTES_MAX) {
        struct journal_entry *entry = journal->queue;

        DL_DELETE(journal->queue, entry);
        batch->entries[batch->count] = entry;
        batch->pieces[batch->count++] = entry->bytes;
        batch->bytes += entry->bytes.iov_len;
        batch->inodes |= entry->inodes;
    }
}

static bool is_synced_before(const struct batch *batch, size_t end, const struct handle *body)
{
    for (size_t i = 0; i < end; i++)
        for (unsigned j = 0; j < batch->entries[i]->body_count; j++)
            if (handle_same(batch->entries[i]->bodies[j], body))
                return true;
    return false;
}

static int sync_bodies(const struct batch *batch)
{
    AS_SERVER;

    for (size_t i = 0; i < batch->count; i++) {
        const struct journal_entry *entry = batch->entries[i];

        for (unsigned j = 0; j < entry->body_count; j++) {
            if (!is_synced_before(batch, i, entry->bodies[j]))
                TRY(below_sync(entry->bodies[j]));
            TRY(below_check_writes(entry->files[j]));
        }
    }
    return 0;
}

static int write_batch(struct journal *journal, const struct batch *batch)
{
    TRY(sync_bodies(batch));
    if (!logfile_has_room(&journal->log, batch->bytes) ||
        journal->updates >= disk_updates_max(&journal->disk))
        TRY(checkpoint(journal));
    for (size_t i = 0; i < batch->count; i++)
        journal->updates += batch->entries[i]->updates;
    TRY(logfile_append(&journal->log, batch->pieces, batch->count));
    return disk_sync_log(&journal->disk, journal->log.fd, batch->inodes);
}

/* Called with the mutex, which it lets go of meanwhile. Without a batch it makes a checkpoint. */
static void lead(struct journal *journal, const struct batch *batch)
{
    if (journal->stopped)
        return;
    journal->led = true;
    pthread_mutex_unlock(&journal->mutex);
    int result = batch ? write_batch(journal, batch) : checkpoint(journal);
    pthread_mutex_lock(&journal->mutex);
    journal->led = false;
    if (result < 0)
        stop(journal, result);
}

static void commit_batch(struct journal *journal)
{
    struct batch batch = {0};

    take_batch(journal, &batch);
    lead(journal, &batch);
    for (size_t i = 0; i < batch.count; i++) {
        batch.entries[i]->result = journal->stopped ? -EIO : 0;
        batch.entries[i]->salt = journal->log.salt;
        batch.entries[i]->decided = true;
    }
    if (!journal->stopped)
        journal->unapplied += batch.count;
    pthread_cond_broadcast(&journal->changed);
}

static void enqueue(struct journal *journal, struct journal_entry *entry)
{
    WITH_LOCK(&journal->mutex);

    DL_APPEND(journal->queue, entry);
}

int journal_submit(struct journal *journal, struct journal_entry *entry, const struct redo *redo)
{
    const size_t room = redo_room(redo);

    if (room > LOG_RECORD_BYTES_MAX)
        return -EFBIG;
    uint8_t *bytes = gsh_malloc(sizeof(uint32_t) + room);
    struct writer length = writer_of(bytes, sizeof(uint32_t));
    struct writer record = writer_of(bytes + sizeof(uint32_t), room);

    redo_encode(&record, redo);
    writer_u32(&length, record.size);
    if (writer_end(&record) < 0) {
        gsh_free(bytes);
        return -ENAMETOOLONG;
    }
    entry->bytes = (struct iovec){bytes, length.size + record.size};
    entry->updates = redo->kind == NAME_BATCH ? redo->object_count : 1;
    enqueue(journal, entry);
    return 0;
}

int journal_await(struct journal *journal, struct journal_entry *entry)
{
    WITH_LOCK(&journal->mutex);

    while (!entry->decided) {
        if (journal->led)
            pthread_cond_wait(&journal->changed, &journal->mutex);
        else
            commit_batch(journal);
    }
    gsh_free(TAKE(entry->bytes.iov_base));
    return entry->result;
}

void journal_applied(struct journal *journal)
{
    WITH_LOCK(&journal->mutex);

    if (!--journal->unapplied)
        pthread_cond_signal(&journal->all_applied);
}

int journal_revoke(struct journal *journal, const struct journal_entry *entry)
{
    journal_applied(journal);
    WITH_LOCK(&journal->mutex);

    while (journal->led)
        pthread_cond_wait(&journal->changed, &journal->mutex);
    if (journal->log.salt == entry->salt)
        lead(journal, NULL);
    pthread_cond_broadcast(&journal->changed);
    return journal->stopped ? -EIO : 0;
}

int journal_checkpoint(struct journal *journal)
{
    WITH_LOCK(&journal->mutex);

    while (journal->led)
        pthread_cond_wait(&journal->changed, &journal->mutex);
    lead(journal, NULL);
    pthread_cond_broadcast(&journal->changed);
    return journal->stopped ? -EIO : 0;
}

int journal_scrub(struct journal *journal)
{
    WITH_LOCK(&journal->mutex);

    while (journal->led)
        pthread_cond_wait(&journal->changed, &journal->mutex);
    if (journal->stopped || journal->log.used <= LOG_PAGE_BYTES)
        return journal->stopped ? -EIO : 0;
    journal->led = true;
    pthread_mutex_unlock(&journal->mutex);
    int result = checkpoint(journal);
    if (result == 0)
        result = logfile_scrub(&journal->log);
    pthread_mutex_lock(&journal->mutex);
    journal->led = false;
    if (result < 0)
        stop(journal, result);
    pthread_cond_broadcast(&journal->changed);
    return journal->stopped ? -EIO : 0;
}

int journal_sync_xattrs(struct journal *journal)
{
    struct journal_entry entry = {.inodes = true, .updates = 1};

    enqueue(journal, &entry);
    TRY(journal_await(journal, &entry));
    journal_applied(journal);
    return 0;
}

static void journal_free(struct journal *journal)
{
    logfile_close(&journal->log);
    disk_close(&journal->disk);
    numbers_close(journal->numbers);
    accounts_close(journal->accounts);
    gsh_free(journal);
}
DEFINE_AUTO(struct journal, journal_free)

static int start(struct journal *journal, const char *folder, struct handle *root,
                 struct fault *fault)
{
    AUTO_FREE uint8_t *bytes = NULL;
    struct recovery recovery = {
        .root = root, .disk = &journal->disk, .salt = &journal->log.salt, .folder = folder};

    TRY(below_wire(root, &journal->root));
    TRY(logfile_open(&journal->log, folder, wire_span(&journal->root), on_ceph(), fault));
    journal->gate.fd = journal->log.fd;
    WITH_GATE(&journal->gate);
    TRY(disk_open(&journal->disk, CTX_FULLPATH(op_ctx), journal->log.folder));
    /* A server that was killed may have written a frame and not synced it. */
    TRY(disk_sync_log(&journal->disk, journal->log.fd, false));
    TRY(logfile_read(&journal->log, &bytes, &recovery.file.size));
    recovery.file.data = bytes;
    TRY(numbers_open(journal->log.folder, &journal->numbers));
    recovery.numbers = journal->numbers;
    TRY(accounts_open(journal->log.folder, &journal->accounts));
    recovery.accounts = journal->accounts;

    int count = recover(&recovery, fault);
    TRY(count);
    disk_start_spare(&journal->disk);
    /* A new salt even for an empty log, which may end in a torn frame. */
    TRY(count ? empty_log(journal) : logfile_reset(&journal->log, wire_span(&journal->root)));
    return gate_announce(&journal->gate);
}

int journal_open(const char *folder, struct handle *root, struct journal **out, struct fault *fault)
{
    AUTO(journal_free) struct journal *journal = gsh_malloc(sizeof *journal);

    *journal = (struct journal){
        .disk = {.export_fd = -1, .spare_fd = -1},
        .log = {.folder = -1, .fd = -1},
        .gate = {.waiting = PTHREAD_MUTEX_INITIALIZER, .mutex = PTHREAD_MUTEX_INITIALIZER},
        .mutex = PTHREAD_MUTEX_INITIALIZER,
        .changed = PTHREAD_COND_INITIALIZER,
        .all_applied = PTHREAD_COND_INITIALIZER,
    };
    int result = start(journal, folder, root, fault);
    if (result < 0 && result != -ECANCELED)
        return FAIL(fault, FAULT_OTHER,
                    "cannot finish the transactions in %s/" LOG_NAME ": %s; %s, and start again",
                    folder, strerror(-result),
                    result == -ENOSPC || result == -EDQUOT ? "free some space on the export's disk"
                                                           : "check the server's disks");
    TRY(result);
    *out = TAKE(journal);
    return 0;
}

void journal_close(struct journal *journal)
{
    pthread_mutex_lock(&journal->mutex);
    if (journal->log.end > LOG_PAGE_BYTES)
        lead(journal, NULL);
    pthread_mutex_unlock(&journal->mutex);
    journal_free(journal);
}

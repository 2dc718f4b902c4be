#include "ganesha-fsal/lease/writers.h"

#include "common/clock.h"
#include "common/text.h"
#include "format/batch.h"
#include "ganesha-fsal/journal/journal.h"
#include "ganesha-fsal/lease/holders.h"
#include "ganesha-fsal/lease/state.h"
#include "ganesha-fsal/manage/message.h"
#include "ganesha-fsal/request.h"
#include "ganesha-fsal/transaction/create.h"

#include <utlist.h>

#define ABANDONED_NS (30 * NS_PER_S)

enum {
    /* Each new object can take a block for its header, and a directory two more. */
    BATCH_ROOM_BYTES = BATCH_BODY_BYTES_MAX + 4 * BATCH_OBJECTS_MAX * BLOCK_BYTES,
    PROMISED_BYTES = 2 * BATCH_ROOM_BYTES, /* a batch in flight, and one behind it */
    FREE_BYTES_MIN = 4 * PROMISED_BYTES,
    FREE_INODES_MIN = 16 * BATCH_OBJECTS_MAX,
    NOTES_PER_USER_MAX = 64,
};

/* Its name spells these bytes. */
struct note_id {
    uint8_t volume_id[VOLUME_ID_BYTES];
    uint64_t mount_id;
};

typedef char note_name[sizeof WRITER_PREFIX + 2 * sizeof(struct note_id)];

struct note {
    struct note_id id;
    const struct rtp_export *export;
    uid_t uid;
    bool is_awaited;         /* an earlier run has left it */
    int64_t overdrawn_bytes; /* that its batches have since added without room in the quota */
    int64_t made_ns;
    struct note *prev, *next;
};

/* Comes after the accounts' mutex, and before leases_lock. */
static pthread_mutex_t notes_lock = PTHREAD_MUTEX_INITIALIZER;
static struct note *notes;
static _Atomic int64_t awaited_until_ns; /* zero if no writer was left */

static struct note_id id_of(const struct members *volume, uint64_t mount_id)
{
    struct note_id id = {.mount_id = mount_id};

    memcpy(id.volume_id, members_volume_id(volume), VOLUME_ID_BYTES);
    return id;
}

static void spell(struct note_id id, note_name out)
{
    text_hex(&id, sizeof id, stpcpy(out, WRITER_PREFIX));
}

static bool parse(const char *name, struct note_id *out)
{
    return strncmp(name, WRITER_PREFIX, strlen(WRITER_PREFIX)) == 0 &&
           text_unhex(name + strlen(WRITER_PREFIX), out, sizeof *out) == 0;
}

bool writers_is_note(const char *name)
{
    return parse(name, &(struct note_id){0});
}

static void list_note(struct note_id id, uid_t uid, bool is_awaited)
{
    struct note *note = gsh_malloc(sizeof *note);
    WITH_LOCK(&notes_lock);

    *note = (struct note){id, export_current(), uid, is_awaited, .made_ns = clock_now_ns()};
    DL_APPEND(notes, note);
}

static int load_note(struct handle *directory, const char *name, struct handle *entry, void *unused)
{
    struct note_id id;
    struct facts facts;

    (void)directory, (void)unused;
    if (!parse(name, &id))
        return 0;
    TRY(below_facts(entry, &facts));
    list_note(id, facts.owner, true);
    /* Should no call show that the grace period has ended. */
    awaited_until_ns =
        clock_now_ns() + nfs_param.nfsv4_param.grace_period * NS_PER_S + 3 * lease_term_ns();
    return 0;
}

int writers_load(void)
{
    return below_list(temp_dir_current(), load_note, NULL);
}

void writers_note_grace_end(void)
{
    int64_t seen_ns = awaited_until_ns;
    const int64_t wanted_ns = seen_ns ? clock_now_ns() + lease_term_ns() : 0;

    if (wanted_ns < seen_ns)
        atomic_compare_exchange_strong(&awaited_until_ns, &seen_ns, wanted_ns);
}

int writers_check_awaited(const struct members *volume)
{
    if (!volume || !awaited_until_ns || awaited_until_ns <= clock_now_ns())
        return 0;
    WITH_LOCK(&notes_lock);

    for (const struct note *note = notes; note; note = note->next)
        if (note->is_awaited &&
            memcmp(note->id.volume_id, members_volume_id(volume), VOLUME_ID_BYTES) == 0)
            return -EAGAIN;
    return 0;
}

static bool is_own(const struct note *note, struct note_id id)
{
    return note->export == export_current() && note->uid == op_ctx->creds.caller_uid &&
           memcmp(&note->id, &id, sizeof id) == 0;
}

bool writers_overdraw(const uint8_t *volume_id, uint64_t mount_id, int64_t bytes, int64_t bytes_max)
{
    struct note_id id = {.mount_id = mount_id};
    WITH_LOCK(&notes_lock);

    memcpy(id.volume_id, volume_id, VOLUME_ID_BYTES);
    for (struct note *note = notes; note; note = note->next) {
        if (note->is_awaited && is_own(note, id) && bytes <= bytes_max - note->overdrawn_bytes) {
            note->overdrawn_bytes += bytes;
            return true;
        }
    }
    return false;
}

/* A mount that has run out may come back, but others have no reason to wait for it any more. */
static bool is_abandoned(const struct note *note)
{
    const int64_t now_ns = clock_now_ns();

    if (note->is_awaited)
        return now_ns > awaited_until_ns;
    return now_ns - note->made_ns > ABANDONED_NS && holders_give_up_on_writer(note->id.mount_id);
}

static struct note *take_unwanted(struct note_id own)
{
    WITH_LOCK(&notes_lock);

    for (struct note *note = notes; note; note = note->next) {
        if (is_own(note, own) || (note->export == export_current() && is_abandoned(note))) {
            DL_DELETE(notes, note);
            return note;
        }
    }
    return NULL;
}

static int remove_file(struct note_id id)
{
    AUTO(handle_release) struct handle *file = NULL;
    note_name name;
    WITH_GATE(journal_gate(journal_current()));
    AS_SERVER;

    spell(id, name);
    TRY(below_lookup_if_present(temp_dir_current(), name, &file));
    return file ? below_unlink(temp_dir_current(), name, file) : 0;
}

void writers_remove(const struct members *volume, uint64_t mount_id)
{
    for (struct note *note; (note = take_unwanted(id_of(volume, mount_id))); gsh_free(note))
        if (remove_file(note->id) < 0)
            LogWarn(COMPONENT_FSAL, "cannot remove a writer's file; check the export's disk");
}

bool writers_have_room(void)
{
    struct disk *disk = journal_disk(journal_current());
    fsal_dynamicfsinfo_t space;

    /* CephFS cannot promise space, so there it must be far from full. */
    return numbers_are_safe(journal_numbers(journal_current())) &&
           below_space(temp_dir_current(), &space) == 0 &&
           space.avail_bytes >= FREE_BYTES_MIN + 2 * disk_withheld_bytes(disk, space.total_bytes) &&
           (on_ceph() || !space.total_files || space.avail_files >= FREE_INODES_MIN);
}

/* With the caller's ids, so that it counts towards their quota. */
static int make_file(struct note_id id)
{
    AUTO(handle_release) struct handle *note = NULL;
    SCOPED(below_close) struct below_file file = {0};
    note_name name;
    WITH_GATE(journal_gate(journal_current()));

    spell(id, name);
    TRY(below_create(temp_dir_current(), name, S_IRUSR | S_IWUSR, NULL, FSAL_O_RDWR, &note));
    TRY(below_open(note, &file));
    TRY(below_claim(&file, 0, PROMISED_BYTES));
    TRY(below_sync_on_ceph(temp_dir_current(), NULL));
    return journal_sync_xattrs(journal_current());
}

static bool has_too_many(void)
{
    WITH_LOCK(&notes_lock);
    unsigned count = 0;

    for (const struct note *note = notes; note; note = note->next)
        count += note->uid == op_ctx->creds.caller_uid;
    return count >= NOTES_PER_USER_MAX;
}

int writers_add(struct members *volume, uint64_t mount_id)
{
    const struct note_id id = id_of(volume, mount_id);

    writers_remove(volume, mount_id);
    if (request_may_write() < 0 || journal_check(journal_current()) < 0 || has_too_many() ||
        !writers_have_room())
        return 0;
    const int result = make_file(id);

    if (result == 0) {
        list_note(id, op_ctx->creds.caller_uid, false);
        return 1;
    }
    return result == -EEXIST ? 0 : remove_file(id);
}

static int cut_file(struct note_id id)
{
    AUTO(handle_release) struct handle *note = NULL;
    SCOPED(below_close) struct below_file file = {0};
    struct facts facts;
    note_name name;

    spell(id, name);
    TRY(below_lookup(temp_dir_current(), name, NULL, &note));
    TRY(below_facts(note, &facts));
    if (facts.owner != op_ctx->creds.caller_uid)
        return -EPERM;
    TRY(below_open(note, &file));
    return below_truncate(&file, facts.size - MIN(facts.size, BATCH_ROOM_BYTES));
}

void writers_spend(const struct members *volume, uint64_t mount_id)
{
    (void)!cut_file(id_of(volume, mount_id)); /* the batch then finds out that there is no room */
}

MODULE_FINI static void drop_all(void)
{
    for (struct note *next; notes; notes = next) {
        next = notes->next;
        gsh_free(notes);
    }
}

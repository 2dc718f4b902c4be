#include "client-module/ledger/volumes.h"

#include "client-module/ledger/records.h"
#include "common/files.h"
#include "common/text.h"
#include "format/digest.h"

#include <fcntl.h>
#include <inttypes.h>
#include <libgen.h>
#include <string.h>

enum {
    ID_DIGITS = 2 * VOLUME_ID_BYTES,
    NAME_DIGEST_BYTES = 16,
};

/* A share's file holds the volume id in hexadecimal, and a newline. */
static int locate_share(const char *share, char path[PATH_MAX])
{
    uint8_t digest[DIGEST_BYTES];
    char name[2 * NAME_DIGEST_BYTES + 1];

    TRY(digest_of(span_of_text(share), digest));
    text_hex(digest, NAME_DIGEST_BYTES, name);
    return state_path("shares", name, path);
}

static int read_share(const char *share, char path[PATH_MAX], uint8_t id[VOLUME_ID_BYTES])
{
    AUTO_CLOSE int file = -1;
    char line[ID_DIGITS + 1];
    size_t size;
    int result;

    TRY(locate_share(share, path));
    file = open(path, O_RDONLY | O_CLOEXEC);
    if (file < 0)
        return errno == ENOENT ? 0 : -errno;
    result = fd_read_all(file, line, sizeof line, &size);
    TRY(result == -EFBIG ? -EBADMSG : result);
    line[ID_DIGITS] = '\0';
    return size == sizeof line && text_unhex(line, id, VOLUME_ID_BYTES) == 0 ? 1 : -EBADMSG;
}

int ledger_recall_share(const char *share, uint8_t volume_id[VOLUME_ID_BYTES], struct fault *fault)
{
    char path[PATH_MAX] = STATE_FOLDER_USUAL;

    return ledger_explain(path, read_share(share, path, volume_id), fault);
}

static int write_share(const char *share, char path[PATH_MAX], const uint8_t id[VOLUME_ID_BYTES])
{
    uint8_t held[VOLUME_ID_BYTES];
    char line[ID_DIGITS + 1];
    char folder[PATH_MAX];
    int found = read_share(share, path, held);

    TRY(found);
    if (found && memcmp(held, id, VOLUME_ID_BYTES) == 0)
        return 0;
    memcpy(folder, path, PATH_MAX);
    TRY(directory_make_all(dirname(folder), 0700));
    text_hex(id, VOLUME_ID_BYTES, line);
    line[ID_DIGITS] = '\n';
    return file_replace(path, span_of(line, sizeof line), 0600);
}

static int note_share(const char *share, const uint8_t id[VOLUME_ID_BYTES], struct fault *fault)
{
    char path[PATH_MAX] = STATE_FOLDER_USUAL;

    return share ? ledger_explain(path, write_share(share, path, id), fault) : 0;
}

int ledger_check_share(const char *share, const uint8_t id[VOLUME_ID_BYTES], struct fault *fault)
{
    uint8_t held[VOLUME_ID_BYTES];
    char before[ID_DIGITS + 1];
    char now[ID_DIGITS + 1];
    int found = ledger_recall_share(share, held, fault);

    if (found <= 0 || memcmp(held, id, VOLUME_ID_BYTES) == 0)
        return found;
    text_hex(held, VOLUME_ID_BYTES, before);
    text_hex(id, VOLUME_ID_BYTES, now);
    return FAIL(fault, FAULT_INTEGRITY,
                "the share held volume %s, but the server now has volume %s there; if it was "
                "replaced on purpose, get the new id from its owner and give it once with "
                "--volume-id",
                before, now);
}

static int compare(struct ledger *ledger, struct comparison comparison, struct fault *fault)
{
    return ledger_explain(ledger->folder,
                          ledger_with_lock(ledger, kept_record_compare, &comparison), fault);
}

int ledger_compare_record(struct ledger *ledger, struct span record,
                          struct ledger_record_order *out, struct fault *fault)
{
    return compare(ledger, (struct comparison){record, KEEP_NEVER, out}, fault);
}

static int judge(struct ledger_record_order found, uint64_t since_serial, struct fault *fault)
{
    if (found.order != LEDGER_FORKED && found.serial >= since_serial)
        return 0;
    return FAIL(fault, FAULT_INTEGRITY,
                "the server's volume record, number %" PRIu64 ", %s number %" PRIu64
                ", which this machine has seen (a rollback); " LEDGER_REMEDY,
                found.serial,
                found.order == LEDGER_FORKED ? "does not follow from" : "is older than",
                found.held_serial);
}

/* A folder that this user cannot even reach holds no ledger of theirs. */
int ledger_open_existing(const uint8_t volume_id[VOLUME_ID_BYTES], struct ledger **out,
                         struct fault *fault)
{
    char folder[PATH_MAX];
    int result = ledger_locate(volume_id, folder);

    if (result == 0 && access(folder, F_OK) < 0)
        result = -errno;
    *out = NULL;
    if (result == -ENOENT || result == -ENOTDIR || result == -EACCES)
        return 0;
    return ledger_open(volume_id, out, fault);
}

int ledger_peek(const uint8_t volume_id[VOLUME_ID_BYTES], const uint8_t id[OBJECT_ID_BYTES],
                struct ledger_entry *out, struct fault *fault)
{
    AUTO(ledger_close) struct ledger *ledger = NULL;

    *out = (struct ledger_entry){0};
    TRY(ledger_open_existing(volume_id, &ledger, fault));
    if (!ledger || ledger_recall(ledger, id, out) == 0)
        return 0;
    *fault = ledger_trouble(ledger);
    return -ECANCELED;
}

int ledger_check_volume(const char *share, struct span record, struct fault *fault)
{
    AUTO(ledger_close) struct ledger *ledger = NULL;
    struct ledger_record_order found;
    struct record_summary summary;

    if (record_verify(record, &summary) < 0)
        return 0;
    if (share)
        TRY(ledger_check_share(share, summary.volume_id, fault));
    /* Until it is unlocked the id is the server's word, and gets no folder. */
    TRY(ledger_open_existing(summary.volume_id, &ledger, fault));
    if (!ledger)
        return 0;
    TRY(ledger_compare_record(ledger, record, &found, fault));
    return judge(found, found.held_serial, fault);
}

int ledger_note_record(struct ledger *ledger, struct span record, uint64_t since_serial,
                       struct fault *fault)
{
    struct ledger_record_order found;

    TRY(compare(ledger, (struct comparison){record, KEEP_NEWER, &found}, fault));
    return judge(found, since_serial, fault);
}

int ledger_note_volume(const char *share, struct span record, struct fault *fault)
{
    AUTO(ledger_close) struct ledger *ledger = NULL;
    struct record_summary summary;

    TRY(record_verify(record, &summary));
    TRY(ledger_open(summary.volume_id, &ledger, fault));
    TRY(ledger_note_record(ledger, record, 0, fault));
    return note_share(share, summary.volume_id, fault);
}

int ledger_accept_volume(struct ledger *ledger, const char *share, struct span record,
                         struct fault *fault)
{
    struct ledger_record_order found;

    TRY(compare(ledger, (struct comparison){record, KEEP_ALWAYS, &found}, fault));
    return note_share(share, ledger->volume_id, fault);
}

struct held {
    uint64_t serial;
    uint8_t *record;
    size_t size;
};

static int read_held(struct ledger *ledger, void *argument)
{
    struct held *held = argument;

    return tables_get_record(ledger->tables, &held->serial, &held->record, &held->size);
}

int ledger_copy_record(struct ledger *ledger, uint8_t **record, size_t *size, struct fault *fault)
{
    struct held held = {0};
    const int result = ledger_with_lock(ledger, read_held, &held);

    *record = held.record;
    *size = held.size;
    return ledger_explain(ledger->folder, result, fault);
}

int ledger_record_serial(struct ledger *ledger, uint64_t *out, struct fault *fault)
{
    struct held held = {0};
    const int result = ledger_with_lock(ledger, read_held, &held);

    free(held.record);
    *out = held.serial;
    return ledger_explain(ledger->folder, result, fault);
}

static int put_undone(struct ledger *ledger, void *removal)
{
    return tables_put_undone(ledger->tables, removal);
}

int ledger_require_renewal(struct ledger *ledger, uint32_t epoch, struct fault *fault)
{
    struct undone_removal slotless = {.epoch = epoch};

    return ledger_explain(ledger->folder, ledger_with_lock(ledger, put_undone, &slotless), fault);
}

static int drop_undone(struct ledger *ledger, void *unused)
{
    (void)unused;
    return tables_drop_undone(ledger->tables);
}

int ledger_forget_undone(struct ledger *ledger, struct fault *fault)
{
    return ledger_explain(ledger->folder, ledger_with_lock(ledger, drop_undone, NULL), fault);
}

static int read_undone(struct ledger *ledger, void *out)
{
    return tables_get_undone(ledger->tables, out);
}

int ledger_list_undone(struct ledger *ledger, struct undone_removal *out, struct fault *fault)
{
    return ledger_explain(ledger->folder, ledger_with_lock(ledger, read_undone, out), fault);
}

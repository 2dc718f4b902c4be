#include "client-module/ledger/mark.h"

#include "client-module/ledger/records.h"
#include "common/files.h"
#include "common/text.h"

#include <fcntl.h>
#include <sys/param.h>
#include <xxhash.h>

enum {
    MARK_BYTES = 51 /* within one sector, so that a power cut leaves the old one or the new */
};

static struct span encode(const struct ledger_mark *mark, uint8_t bytes[MARK_BYTES])
{
    struct writer out = writer_of(bytes, MARK_BYTES);

    writer_u64(&out, mark->machine);
    ledger_head_encode(&out, mark->head);
    writer_u64(&out, mark->shown_position);
    writer_u64(&out, mark->noted_position);
    writer_u8(&out, mark->has_pins);
    writer_u64(&out, XXH3_64bits(out.data, out.size));
    return writer_span(&out);
}

/* Over NFS, only a lock on this very file has it fetched afresh, and sent at once. */
static ssize_t transfer(const struct ledger *ledger, uint8_t bytes[MARK_BYTES], bool writes)
{
    struct flock whole = {.l_type = F_WRLCK};

    if (TEMP_FAILURE_RETRY(fcntl(ledger->mark, F_OFD_SETLKW, &whole)) < 0)
        return -errno;
    const ssize_t size = TEMP_FAILURE_RETRY(writes ? pwrite(ledger->mark, bytes, MARK_BYTES, 0)
                                                   : pread(ledger->mark, bytes, MARK_BYTES, 0));
    const ssize_t result = size < 0 ? -errno : size;

    whole.l_type = F_UNLCK;
    return fcntl(ledger->mark, F_OFD_SETLK, &whole) < 0 ? -errno : result;
}

int mark_read(struct ledger *ledger, struct ledger_mark *out)
{
    uint8_t bytes[MARK_BYTES];
    const ssize_t size = transfer(ledger, bytes, false);
    struct reader in = reader_of(span_of(bytes, MAX(size, 0)));
    uint64_t checksum;
    uint8_t has_pins;

    if (size < 0)
        return (int)size;
    TRY(reader_u64(&in, &out->machine));
    TRY(ledger_head_decode(&in, &out->head));
    TRY(reader_u64(&in, &out->shown_position));
    TRY(reader_u64(&in, &out->noted_position));
    TRY(reader_u8(&in, &has_pins));
    out->has_pins = has_pins;
    TRY(reader_u64(&in, &checksum));
    return checksum == XXH3_64bits(bytes, MARK_BYTES - sizeof checksum) ? 0 : -EBADMSG;
}

int mark_write(struct ledger *ledger, const struct ledger_mark *mark)
{
    uint8_t bytes[MARK_BYTES];

    encode(mark, bytes);
    const ssize_t size = transfer(ledger, bytes, true);

    return size < 0 ? (int)size : 0;
}

int mark_open(struct ledger *ledger)
{
    struct ledger_mark mark = {0};
    uint8_t bytes[MARK_BYTES];
    char path[PATH_MAX];

    TRY(text_format(path, sizeof path, "%s/mark", ledger->folder));
    if (access(path, F_OK) < 0) {
        const int has_pins = tables_have_pins(ledger->tables);

        TRY(has_pins);
        mark.has_pins = has_pins;
        TRY(random_fill(&mark.machine, sizeof mark.machine));
        TRY(file_replace(path, encode(&mark, bytes), 0600));
    }
    ledger->mark = open(path, O_RDWR | O_NOFOLLOW | O_CLOEXEC);
    return ledger->mark < 0 ? -errno : mark_read(ledger, &mark);
}

static int recall(struct ledger *ledger, void *out)
{
    return mark_read(ledger, out);
}

int ledger_recall_mark(struct ledger *ledger, struct ledger_mark *out, struct fault *fault)
{
    return ledger_explain(ledger->folder, ledger_with_lock(ledger, recall, out), fault);
}

static int move_on(struct ledger *ledger, void *argument)
{
    const struct published_index *index = argument;
    struct ledger_mark mark;

    TRY(mark_read(ledger, &mark));
    if (mark.head.position > index->position)
        return 0;
    TRY(freshness_judge_head(index, mark.head));
    const struct published_machine *own = published_find_machine(index, mark.machine);

    mark.head = published_index_head(index);
    mark.shown_position = own ? own->position : MAX(mark.shown_position, index->forgotten_position);
    return mark_write(ledger, &mark);
}

int ledger_note_index(struct ledger *ledger, const struct published_index *index)
{
    const int result = ledger_with_lock(ledger, move_on, (void *)index);

    if (result == VERDICT_LEDGER_FORKED)
        return result;
    if (result < 0)
        ledger_set_trouble(ledger, result);
    return 0;
}

struct entering {
    const struct era *era;
    struct span record;
    bool is_followed;
};

static int give_up_states(struct ledger *ledger, struct span record)
{
    struct ledger_record_order order;

    /* Or a power cut could bring back a recent entry, and with it a state that is given up. */
    if (fdatasync(ledger->recent) < 0)
        return -errno;
    TRY(tables_delete_all(ledger->tables));
    return kept_record_compare(ledger, &(struct comparison){record, KEEP_ALWAYS, &order});
}

static int enter(struct ledger *ledger, void *argument)
{
    struct entering *entering = argument;
    const struct era *era = entering->era;
    SCOPED(kept_record_clear) struct kept_record held = {0};
    SCOPED(record_clear) struct record current = {0};
    struct ledger_mark mark = {0};
    uint64_t entered;

    TRY(mark_read(ledger, &mark));
    TRY(tables_get_era(ledger->tables, &entered));
    if (entered >= era->start)
        return 0;
    TRY(kept_record_load(ledger, &held));
    TRY(record_decode(entering->record, &current));
    const bool is_trusted = held.size && era_is_vouched_for(era, &held.decoded, &current);

    entering->is_followed = is_trusted || !held.size || !mark.head.position;
    if (is_trusted && entered < era->restore_start)
        TRY(give_up_states(ledger, entering->record));
    return entering->is_followed ? tables_put_era(ledger->tables, era->start) : 0;
}

static int read_era(struct ledger *ledger, void *out)
{
    return tables_get_era(ledger->tables, out);
}

int ledger_recall_era(struct ledger *ledger, uint64_t *start, struct fault *fault)
{
    return ledger_explain(ledger->folder, ledger_with_lock(ledger, read_era, start), fault);
}

int ledger_enter_era(struct ledger *ledger, const struct era *era, struct span record,
                     struct fault *fault)
{
    struct entering entering = {era, record, true};

    TRY(ledger_explain(ledger->folder, ledger_transact(ledger, enter, &entering), fault));
    return entering.is_followed;
}

static int start_afresh(struct ledger *ledger, void *era_start)
{
    const int has_pins = tables_have_pins(ledger->tables);
    struct ledger_mark mark = {.has_pins = has_pins || ledger->unsaved_pins};

    TRY(has_pins);
    TRY(random_fill(&mark.machine, sizeof mark.machine));
    TRY(mark_write(ledger, &mark));
    return fdatasync(ledger->mark) < 0 ? -errno
                                       : tables_put_era(ledger->tables, *(uint64_t *)era_start);
}

int ledger_forget_mark(struct ledger *ledger, uint64_t era_start, struct fault *fault)
{
    return ledger_explain(ledger->folder, ledger_with_lock(ledger, start_afresh, &era_start),
                          fault);
}

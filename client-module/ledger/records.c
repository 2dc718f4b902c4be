#include "client-module/ledger/records.h"

#include <string.h>
#include <time.h>

int kept_record_make(struct span stored, struct kept_record *out)
{
    SCOPED(record_clear) struct record whole = {0};
    struct writer bytes;

    *out = (struct kept_record){0};
    TRY(record_decode(stored, &whole));
    out->bytes = malloc(stored.size);
    if (!out->bytes)
        return -ENOMEM;
    bytes = writer_of(out->bytes, stored.size);
    writer_copy(&bytes, whole.fixed.data, whole.fixed.size);
    for (size_t i = 0; i < whole.slot_count; i++)
        whole.slots[i].protected_size = 0;
    record_encode_unsigned(&whole, &bytes);
    TRY(writer_end(&bytes));
    out->size = bytes.size;
    return record_decode(writer_span(&bytes), &out->decoded);
}

void kept_record_clear(struct kept_record *record)
{
    record_clear(&record->decoded);
    free(record->bytes);
}

int kept_record_load(struct ledger *ledger, struct kept_record *out)
{
    AUTO_FREE uint8_t *bytes = NULL;
    uint64_t serial;
    size_t size;

    *out = (struct kept_record){0};
    TRY(tables_get_record(ledger->tables, &serial, &bytes, &size));
    if (size)
        TRY(kept_record_make(span_of(bytes, size), out));
    return serial == out->decoded.summary.serial ? 0 : -EBADMSG;
}

static bool starts_with(struct span whole, struct span start)
{
    return whole.size >= start.size && span_equal(span_of(whole.data, start.size), start);
}

/* Admin keys and epoch keys are only ever added to. A former admin cannot extend today's. */
static bool can_follow(const struct record *early, const struct record *late)
{
    return starts_with(late->successors, early->successors) &&
           starts_with(late->older_keys, early->older_keys) &&
           record_descends(late, &early->summary);
}

static enum ledger_order order_of(const struct kept_record *held, const struct kept_record *other)
{
    if (!held->size)
        return LEDGER_NEWER;
    if (other->decoded.summary.serial > held->decoded.summary.serial)
        return can_follow(&held->decoded, &other->decoded) ? LEDGER_NEWER : LEDGER_FORKED;
    if (other->decoded.summary.serial < held->decoded.summary.serial)
        return can_follow(&other->decoded, &held->decoded) ? LEDGER_OLDER : LEDGER_FORKED;
    return record_descends(&other->decoded, &held->decoded.summary) ? LEDGER_SAME : LEDGER_FORKED;
}

static int note_undone(struct ledger *ledger, const struct record *later,
                       const struct record *restored)
{
    const struct undone_removal slotless = {.epoch = removal_without_slot(later, restored)};

    if (slotless.epoch)
        TRY(tables_put_undone(ledger->tables, &slotless));
    for (size_t i = 0; i < restored->slot_count; i++) {
        struct undone_removal removal = {.epoch = restored->summary.epoch};

        memcpy(removal.public_key, restored->slots[i].public_key, PUBLIC_KEY_BYTES);
        if (removal_is_undone(later, &restored->slots[i], time(NULL)))
            TRY(tables_put_undone(ledger->tables, &removal));
    }
    return 0;
}

static int compare(struct ledger *ledger, const struct comparison *comparison,
                   const struct kept_record *other)
{
    SCOPED(kept_record_clear) struct kept_record held;
    struct ledger_record_order *out = comparison->out;

    TRY(kept_record_load(ledger, &held));
    out->order = order_of(&held, other);
    out->held_serial = held.decoded.summary.serial;
    if (comparison->keep == KEEP_ALWAYS && freshness_of_order(out->order) != VERDICT_SOUND)
        TRY(note_undone(ledger, &held.decoded, &other->decoded));
    if (comparison->keep == KEEP_ALWAYS ||
        (comparison->keep == KEEP_NEWER && out->order == LEDGER_NEWER))
        return tables_put_record(ledger->tables, out->serial, span_of(other->bytes, other->size));
    return 0;
}

int kept_record_compare(struct ledger *ledger, void *argument)
{
    const struct comparison *comparison = argument;
    SCOPED(kept_record_clear) struct kept_record other;
    int result = kept_record_make(comparison->record, &other);

    *comparison->out = (struct ledger_record_order){LEDGER_FORKED, other.decoded.summary.serial, 0};
    if (result == -ENOMEM)
        return result;
    /* What is not a record of this volume follows from none. */
    if (result < 0 ||
        memcmp(other.decoded.summary.volume_id, ledger->volume_id, VOLUME_ID_BYTES) != 0)
        return 0;
    return compare(ledger, comparison, &other);
}

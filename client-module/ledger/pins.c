#include "client-module/ledger/state.h"

#include <string.h>
#include <utlist.h>

enum {
    UNSAVED_PINS_MAX = 4096
};

struct unsaved_pin {
    uint8_t id[OBJECT_ID_BYTES];
    struct seal_pin pin;
    struct unsaved_pin *next;
};

static bool is_later(const struct seal_pin *pin, const struct seal_pin *held)
{
    return seal_marks_follow(&pin->marks, &held->marks) &&
           !seal_marks_equal(&pin->marks, &held->marks);
}

/* Another process may have saved a later pin than any here. */
static int recall(struct ledger *ledger, void *argument)
{
    struct unsaved_pin *wanted = argument;
    const struct unsaved_pin *each;
    struct ledger_mark mark = {0};

    wanted->pin = (struct seal_pin){0};
    TRY(mark_read(ledger, &mark));
    TRY(mark.has_pins ? tables_get_pin(ledger->tables, wanted->id, &wanted->pin) : 0);
    LL_FOREACH (ledger->unsaved_pins, each)
        if (memcmp(each->id, wanted->id, OBJECT_ID_BYTES) == 0 &&
            is_later(&each->pin, &wanted->pin))
            wanted->pin = each->pin;
    return 0;
}

static int keep(struct ledger *ledger, void *argument)
{
    const struct unsaved_pin *seen = argument;
    struct unsaved_pin held = *seen;
    struct unsaved_pin *each;
    size_t count;

    TRY(recall(ledger, &held));
    if (!is_later(&seen->pin, &held.pin))
        return 0;
    LL_COUNT(ledger->unsaved_pins, each, count);
    if (count >= UNSAVED_PINS_MAX)
        TRY(ledger_flush(ledger));
    each = malloc(sizeof *each);
    if (!each)
        return -ENOMEM;
    *each = *seen;
    LL_PREPEND(ledger->unsaved_pins, each);
    (void)!ledger_flush(ledger); /* which reports its trouble */
    return 0;
}

static int run(struct ledger *ledger, ledger_work *work, const uint8_t *id, struct unsaved_pin *pin)
{
    memcpy(pin->id, id, OBJECT_ID_BYTES);
    const int result = ledger_with_lock(ledger, work, pin);

    if (result < 0)
        ledger_set_trouble(ledger, result);
    return result < 0 ? -EIO : 0;
}

int ledger_recall_pin(struct ledger *ledger, const uint8_t id[OBJECT_ID_BYTES],
                      struct seal_pin *out)
{
    struct unsaved_pin wanted = {0};

    TRY(run(ledger, recall, id, &wanted));
    *out = wanted.pin;
    return 0;
}

int ledger_pin(struct ledger *ledger, const uint8_t id[OBJECT_ID_BYTES], const struct seal_pin *pin)
{
    return run(ledger, keep, id, &(struct unsaved_pin){.pin = *pin});
}

static int announce(struct ledger *ledger)
{
    struct ledger_mark mark = {0};

    TRY(mark_read(ledger, &mark));
    if (mark.has_pins)
        return 0;
    mark.has_pins = true;
    TRY(mark_write(ledger, &mark));
    return fdatasync(ledger->mark) < 0 ? -errno : 0;
}

int pins_save(struct ledger *ledger)
{
    const struct unsaved_pin *each;
    struct seal_pin held;

    TRY(ledger->unsaved_pins ? announce(ledger) : 0);
    LL_FOREACH (ledger->unsaved_pins, each) {
        TRY(tables_get_pin(ledger->tables, each->id, &held));
        if (is_later(&each->pin, &held))
            TRY(tables_put_pin(ledger->tables, each->id, &each->pin));
    }
    return 0;
}

void pins_clear_unsaved(struct ledger *ledger)
{
    while (ledger->unsaved_pins) {
        AUTO_FREE struct unsaved_pin *first = ledger->unsaved_pins;

        ledger->unsaved_pins = first->next;
    }
}

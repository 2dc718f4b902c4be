#include "client-module/ledger/unpublished.h"

#include "client-module/ledger/recent.h"
#include "client-module/ledger/state.h"

#include <string.h>
#include <sys/param.h>

enum {
    ROWS_AT_ONCE = 32768 /* under one hold of the lock, for which the mounts wait */
};

void unpublished_clear(struct unpublished *list)
{
    free(list->entries);
    *list = (struct unpublished){0};
}

bool ledger_may_have_unpublished(struct ledger *ledger)
{
    return ledger->may_have_unpublished;
}

static int add(struct unpublished *list, const struct ledger_entry *entry)
{
    if (list->count == list->capacity) {
        const size_t capacity = 2 * list->capacity + 16;
        struct ledger_entry *more = reallocarray(list->entries, capacity, sizeof *more);

        if (!more)
            return -ENOMEM;
        list->entries = more;
        list->capacity = capacity;
    }
    list->entries[list->count++] = *entry;
    return 0;
}

static int add_row(void *context, const struct ledger_entry *entry)
{
    struct unpublished *list = context;

    list->has_more = list->count == ROWS_AT_ONCE;
    return list->has_more ? 1 : add(list, entry);
}

static int add_if_flagged(void *list, struct ledger_entry *entry)
{
    return entry->flags & LEDGER_UNPUBLISHED ? add(list, entry) : 0;
}

static int collect(struct ledger *ledger, void *argument)
{
    struct unpublished *list = argument;
    struct ledger_mark mark;

    if (ledger->overflow)
        (void)!ledger_flush(ledger); /* which is trouble enough if it fails */
    TRY(mark_read(ledger, &mark));
    list->is_in_doubt = mark.shown_position > mark.noted_position;
    TRY(tables_each(ledger->tables, TABLES_UNPUBLISHED, add_row, list));
    TRY(recent_each(ledger->recent, add_if_flagged, list));
    TRY(overflow_each(ledger->overflow, add_if_flagged, list));
    ledger->may_have_unpublished = list->count || ledger->overflow;
    return 0;
}

static int compare_ids(const void *left, const void *right)
{
    return memcmp(((const struct ledger_entry *)left)->id, ((const struct ledger_entry *)right)->id,
                  OBJECT_ID_BYTES);
}

int ledger_list_unpublished(struct ledger *ledger, struct unpublished *out, struct fault *fault)
{
    size_t kept = 0;

    TRY(ledger_explain(ledger->folder, ledger_with_lock(ledger, collect, out), fault));
    if (out->count)
        qsort(out->entries, out->count, sizeof *out->entries, compare_ids);
    for (const struct ledger_entry *each = out->entries; each < out->entries + out->count; each++) {
        if (!kept || compare_ids(each, &out->entries[kept - 1]) != 0)
            out->entries[kept++] = *each;
        else if (each->generation > out->entries[kept - 1].generation)
            out->entries[kept - 1] = *each;
    }
    out->count = kept;
    return 0;
}

/* Returns 1 if it has changed the entry. */
static int unflag(void *context, struct ledger_entry *entry)
{
    const struct unpublished *list = context;
    const struct ledger_entry *done =
        entry->flags & LEDGER_UNPUBLISHED
            ? bsearch(entry, list->entries, list->count, sizeof *done, compare_ids)
            : NULL;

    if (!done || done->generation < entry->generation)
        return 0;
    entry->flags &= ~LEDGER_UNPUBLISHED;
    return 1;
}

static int delete_rows(struct ledger *ledger, const struct unpublished *list)
{
    for (size_t i = 0; i < list->count; i++)
        TRY(tables_delete_unpublished(ledger->tables, &list->entries[i]));
    return 0;
}

static int stop_at_first(void *has_any, const struct ledger_entry *entry)
{
    (void)entry;
    *(bool *)has_any = true;
    return 1;
}

static int strike_off(struct ledger *ledger, void *argument)
{
    struct unpublished *list = argument;
    bool has_rows = false;

    for (size_t i = 0; i < list->count; i++)
        if (list->entries[i].flags & LEDGER_UNSETTLED)
            TRY(ledger_keep_unsettled(ledger, &list->entries[i]));
    TRY(recent_each(ledger->recent, unflag, list));
    TRY(overflow_each(ledger->overflow, unflag, list));
    TRY(tables_each(ledger->tables, TABLES_UNPUBLISHED, stop_at_first, &has_rows));
    if (!has_rows)
        return 0;
    TRY(tables_begin(ledger->tables));
    return tables_end(ledger->tables, delete_rows(ledger, list));
}

static int note_position(struct ledger *ledger, void *position)
{
    struct ledger_mark mark;

    TRY(mark_read(ledger, &mark));
    mark.noted_position = MAX(mark.noted_position, *(uint64_t *)position);
    return mark_write(ledger, &mark);
}

int ledger_note_published(struct ledger *ledger, const struct unpublished *list, uint64_t position,
                          struct fault *fault)
{
    int result = list->count ? ledger_with_lock(ledger, strike_off, (void *)list) : 0;

    /* Or after a power cut, a write that is settled could pass for one that never was. */
    if (result == 0 && fdatasync(ledger->recent) < 0)
        result = -errno;
    if (result == 0 && !(list->has_more && list->is_in_doubt))
        result = ledger_with_lock(ledger, note_position, &position);
    return ledger_explain(ledger->folder, result, fault);
}

static int offer(struct ledger *ledger, void *unused)
{
    (void)unused;
    ledger->may_have_unpublished = true;
    return tables_offer_all(ledger->tables);
}

int ledger_offer_all(struct ledger *ledger, struct fault *fault)
{
    return ledger_explain(ledger->folder, ledger_transact(ledger, offer, NULL), fault);
}

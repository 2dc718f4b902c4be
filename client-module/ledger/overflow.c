#include "client-module/ledger/overflow.h"

#include <uthash.h>

struct overflow {
    struct ledger_entry entry;
    UT_hash_handle hh;
};

static struct overflow *search(struct overflow *table, const uint8_t id[OBJECT_ID_BYTES])
{
    struct overflow *found;

    HASH_FIND(hh, table, id, OBJECT_ID_BYTES, found);
    return found;
}

struct ledger_entry *overflow_find(struct overflow *table, const uint8_t id[OBJECT_ID_BYTES])
{
    struct overflow *found = search(table, id);

    return found ? &found->entry : NULL;
}

int overflow_put(struct overflow **table, const struct ledger_entry *entry)
{
    struct overflow *found = search(*table, entry->id);

    if (found) {
        found->entry = *entry;
        return 0;
    }
    found = malloc(sizeof *found);
    if (!found)
        return -ENOMEM;
    found->entry = *entry;
    HASH_ADD(hh, *table, entry.id, OBJECT_ID_BYTES, found);
    if (found->hh.tbl)
        return 0;
    free(found);
    return -ENOMEM;
}

void overflow_drop(struct overflow **table, const uint8_t id[OBJECT_ID_BYTES])
{
    AUTO_FREE struct overflow *found = search(*table, id);

    if (found)
        HASH_DEL(*table, found);
}

size_t overflow_count(const struct overflow *table)
{
    return HASH_COUNT(table);
}

int overflow_each(struct overflow *table, int (*visit)(void *, struct ledger_entry *),
                  void *context)
{
    for (struct overflow *each = table; each; each = each->hh.next)
        TRY(visit(context, &each->entry));
    return 0;
}

void overflow_clear(struct overflow **table)
{
    struct overflow *each = *table;

    HASH_CLEAR(hh, *table);
    for (struct overflow *next; each; each = next) {
        next = each->hh.next;
        free(each);
    }
}

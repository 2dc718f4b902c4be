/*
 * The entries for which the disk had no room. They stay in memory, where they bind this process as
 * any others do, until it has. These need the ledger's lock.
 */
#pragma once

#include "object/freshness.h"

enum {
    OVERFLOW_MAX = 200000
};

/* A table starts as NULL. */
struct overflow;

/* NULL if there is none. */
struct ledger_entry *overflow_find(struct overflow *table, const uint8_t id[OBJECT_ID_BYTES]);
MUST_CHECK int overflow_put(struct overflow **table, const struct ledger_entry *entry);
void overflow_drop(struct overflow **table, const uint8_t id[OBJECT_ID_BYTES]);
size_t overflow_count(const struct overflow *table);
/* The visitor may change the entry. */
MUST_CHECK int overflow_each(struct overflow *table, int (*visit)(void *, struct ledger_entry *),
                             void *context);
void overflow_clear(struct overflow **table);

/*
 * The ledger's SQLite database. For one thread at a time, which holds RECENT_ACCESS.
 * -EBADMSG means damage, -EPROTONOSUPPORT a later format, and -EXDEV another volume's database.
 */
#pragma once

#include "client-module/ledger/pins.h"
#include "object/freshness.h"

enum {
    TABLES_GONE_MAX = 4096 /* entries kept for objects that are gone */
};

struct tables;

/* Creates the file in that folder if there is none. Returns 1 if it needs tables_upgrade. */
MUST_CHECK int tables_open(const char *folder, const uint8_t volume_id[VOLUME_ID_BYTES],
                           struct tables **out);
MUST_CHECK int tables_upgrade(struct tables *tables);
void tables_close(struct tables *tables);
DEFINE_AUTO(struct tables, tables_close)

MUST_CHECK int tables_begin(struct tables *tables);
/* Commits durably, unless result is a failure. Returns what came of it. */
MUST_CHECK int tables_end(struct tables *tables, int result);

/* Gives generation zero for an unknown object. Returns 1 if a change to it is unpublished. */
MUST_CHECK int tables_get(struct tables *tables, const uint8_t id[OBJECT_ID_BYTES],
                          struct ledger_entry *out);
MUST_CHECK int tables_put(struct tables *tables, const struct ledger_entry *entry);
MUST_CHECK int tables_delete(struct tables *tables, const uint8_t id[OBJECT_ID_BYTES]);
/* Of every object, and all that is unpublished. Pins stay. */
MUST_CHECK int tables_delete_all(struct tables *tables);

MUST_CHECK int tables_put_unpublished(struct tables *tables, const struct ledger_entry *entry);
/* Unless a later state has taken its place. */
MUST_CHECK int tables_delete_unpublished(struct tables *tables, const struct ledger_entry *entry);
MUST_CHECK int tables_delete_all_unpublished(struct tables *tables);
MUST_CHECK int tables_offer_all(struct tables *tables);

enum tables_set {
    TABLES_ALL,
    TABLES_UNMET, /* marked, and neither unmarked nor changed since */
    TABLES_UNPUBLISHED,
};

/* While it visits TABLES_UNMET, the visitor may put or delete the entry. It returns 1 to stop. */
MUST_CHECK int tables_each(struct tables *tables, enum tables_set set,
                           int (*visit)(void *, const struct ledger_entry *), void *context);
/* Marks belong to this connection. */
MUST_CHECK int tables_mark_all(struct tables *tables);
MUST_CHECK int tables_unmark(struct tables *tables, const uint8_t id[OBJECT_ID_BYTES]);

/* Gives serial zero and no bytes if there is no record. The caller frees *record. */
MUST_CHECK int tables_get_record(struct tables *tables, uint64_t *serial, uint8_t **record,
                                 size_t *size);
MUST_CHECK int tables_put_record(struct tables *tables, uint64_t serial, struct span record);

MUST_CHECK int tables_get_era(struct tables *tables, uint64_t *start);
MUST_CHECK int tables_put_era(struct tables *tables, uint64_t start);

MUST_CHECK int tables_put_undone(struct tables *tables, const struct undone_removal *removal);
/* Those that have a slot. */
MUST_CHECK int tables_drop_undone(struct tables *tables);
/* The latest INDEX_UNDONE_MAX. Returns their number. */
MUST_CHECK int tables_get_undone(struct tables *tables, struct undone_removal *out);

/* Gives no marks if there is none. */
MUST_CHECK int tables_get_pin(struct tables *tables, const uint8_t id[OBJECT_ID_BYTES],
                              struct seal_pin *out);
MUST_CHECK int tables_have_pins(struct tables *tables);
MUST_CHECK int tables_put_pin(struct tables *tables, const uint8_t id[OBJECT_ID_BYTES],
                              const struct seal_pin *pin);
MUST_CHECK int tables_delete_all_pins(struct tables *tables);

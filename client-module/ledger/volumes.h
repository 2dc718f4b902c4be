/*
 * Which volume a share held, and the newest record seen of it. These block on the local disk.
 * `share` is any text that is the same each time for one share, such as HOST:PORT:/NAME.
 * `record` is as the server gave it. Only its signed part is compared.
 */
#pragma once

#include "client-module/ledger/ledger.h"

/* Returns 1 with the id, or 0 if the share is new to this machine. */
MUST_CHECK int ledger_recall_share(const char *share, uint8_t volume_id[VOLUME_ID_BYTES],
                                   struct fault *fault);

/* FAULT_INTEGRITY if the share held another volume. */
MUST_CHECK int ledger_check_share(const char *share, const uint8_t id[VOLUME_ID_BYTES],
                                  struct fault *fault);

/* ledger_open, which gives NULL where there is no ledger. */
MUST_CHECK int ledger_open_existing(const uint8_t volume_id[VOLUME_ID_BYTES], struct ledger **out,
                                    struct fault *fault);
/* ledger_recall, which makes no ledger where there is none. */
MUST_CHECK int ledger_peek(const uint8_t volume_id[VOLUME_ID_BYTES],
                           const uint8_t id[OBJECT_ID_BYTES], struct ledger_entry *out,
                           struct fault *fault);

/*
 * Before unlocking. FAULT_INTEGRITY if the share held another volume, or if the record is older
 * than one seen before or does not follow from it. Notes nothing. A NULL share skips the first
 * test. A record that does not verify passes, for keyring_unlock to explain.
 */
MUST_CHECK int ledger_check_volume(const char *share, struct span record, struct fault *fault);
/*
 * After unlocking, creating a volume, or storing a record. Notes the record unless a later one is
 * known, and that the share holds this volume now. FAULT_INTEGRITY if the record is of a fork.
 */
MUST_CHECK int ledger_note_volume(const char *share, struct span record, struct fault *fault);

/*
 * For a running mount: checks and notes. FAULT_INTEGRITY for a fork, or if the serial is below
 * since_serial, which ledger_record_serial gave before the record was asked for.
 */
MUST_CHECK int ledger_record_serial(struct ledger *ledger, uint64_t *out, struct fault *fault);
MUST_CHECK int ledger_note_record(struct ledger *ledger, struct span record, uint64_t since_serial,
                                  struct fault *fault);

struct ledger_record_order {
    enum ledger_order order; /* of the record given, to the one held */
    uint64_t serial;
    uint64_t held_serial;
};

/* Compares, and notes nothing. */
MUST_CHECK int ledger_compare_record(struct ledger *ledger, struct span record,
                                     struct ledger_record_order *out, struct fault *fault);
/* The record that is held, without its protected keys; no bytes if none. The caller frees it. */
MUST_CHECK int ledger_copy_record(struct ledger *ledger, uint8_t **record, size_t *size,
                                  struct fault *fault);
/*
 * The removals that were undone by a record which took the place of a later one, whether or not
 * they have been made again. There is room for INDEX_UNDONE_MAX. Returns their number.
 */
MUST_CHECK int ledger_list_undone(struct ledger *ledger, struct undone_removal *out,
                                  struct fault *fault);
/* Takes the people whom that list names for members again. */
MUST_CHECK int ledger_forget_undone(struct ledger *ledger, struct fault *fault);
/* Notes, as an undone removal with no slot, that the keys of this epoch are to be replaced. */
MUST_CHECK int ledger_require_renewal(struct ledger *ledger, uint32_t epoch, struct fault *fault);
/* Takes the record in place of the one held, and its volume as the share's. */
MUST_CHECK int ledger_accept_volume(struct ledger *ledger, const char *share, struct span record,
                                    struct fault *fault);

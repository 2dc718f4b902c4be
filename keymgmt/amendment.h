/*
 * An amendment is a change to the record that a slot signs, with no admin
 * (docs/reference/keys.md). It needs no secret to check, and FSAL_RTP links this.
 */
#pragma once

#include "keymgmt/record.h"

/* Stored. */
enum amendment_kind {
    AMENDMENT_NONE, /* ends the list */
    AMENDMENT_HEIR,
    AMENDMENT_GUEST,
    AMENDMENT_DISMISSAL,
};

enum {
    AMENDMENT_BYTES_MAX = 1536,
    AMENDMENTS_PER_SLOT_MAX = 64,
    GUESTS_PER_HOST_MAX = 100,
    HOSTS_IN_A_CHAIN_MAX = 4,
};

struct amendment {
    enum amendment_kind kind;
    uint16_t signer; /* this and `dismissed` are places among the slots */
    struct ledger_head head;
    struct heir heir;
    uint8_t signing_key[PUBLIC_KEY_BYTES]; /* the heir's */
    struct record_slot guest;
    uint16_t dismissed;
};

/* All but its signature. */
void amendment_encode(const struct amendment *amendment, struct writer *out);
/* What the signer signs, given the bytes above. */
void amendment_encode_message(const struct record *record, struct span encoded, struct writer *out);

/* Why the record cannot take it, in words for its signer; or NULL. It looks at no clock. */
const char *amendment_objection(const struct record *record, const struct amendment *amendment);
/* Reads the next one, checks it, and makes its change. */
MUST_CHECK int amendment_take(struct reader *in, struct record *record);

/* Whether the slot is the host's guest, or a guest of one such. */
bool slot_is_guest_of(const struct record *record, const struct record_slot *slot,
                      const struct record_slot *host);

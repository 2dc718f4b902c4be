/* The bytes of one slot, in a record or in an amendment. It needs no secret. */
#pragma once

#include "keymgmt/record.h"

void slot_encode(const struct record_slot *slot, bool has_roles, struct writer *out);
/* *slot starts zeroed. */
MUST_CHECK int slot_decode(struct reader *in, bool has_roles, struct record_slot *slot);

struct span slot_protected_key(const struct record_slot *slot);
/* Also takes up a claim in it. */
MUST_CHECK int slot_decode_protected_key(struct reader *in, struct record_slot *slot);
/* Puts the slot's heir, which is claimed, at the end of its protected key. */
void slot_append_claim(struct record_slot *slot);

/* The public key whose holder has the last word on the slot: its heir's, if it has one. */
const uint8_t *slot_newest_key(const struct record_slot *slot);

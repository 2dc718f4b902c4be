/* The file that `rtnfs invite` writes and `rtnfs join` reads (docs/reference/keys.md). */
#pragma once

#include "format/header.h"
#include "keymgmt/record.h"
#include "keymgmt/secret.h"

#define INVITATION_USED_TEXT                                                                       \
    "this invitation has already been used; if that was not you, have an admin remove its key "    \
    "slot, and in either case ask for a new one"

enum {
    INVITATION_TEXT_BYTES_MAX = 128 * 1024,
    INVITATION_ADDRESS_BYTES_MAX = 600,
    INVITATION_PROFILE_BYTES_MAX = 32 * 1024,
};

/* Starts zeroed. */
struct invitation {
    char address[INVITATION_ADDRESS_BYTES_MAX + 1];
    uint16_t nfs_port; /* these three are zero unless the inviter gave them */
    uint16_t kdc_port;
    uint16_t policy_port;
    /* Of the record that first had its slot: the volume's id, serial, admins and admin_key. */
    struct record_summary record;
    struct ledger_head head;
    uint64_t lapses; /* seconds since 1970 */
    char principal[256];
    struct secret *key;     /* the slot's private key */
    struct secret *profile; /* the text of one, or NULL */
};

void invitation_clear(struct invitation *invitation);

MUST_CHECK int invitation_format(const struct invitation *invitation, struct secret **text);
/* It takes whatever a mail program can make of the text. *out needs clearing after a failure too.
 */
MUST_CHECK int invitation_parse(struct span text, struct invitation *out, struct fault *fault);

/*
 * Fails, in words, unless the record is the invitation's volume's and has its slot unused. Returns
 * 1 if the slot has gone to this public key already.
 */
MUST_CHECK int invitation_check(const struct invitation *invitation, const struct record *record,
                                const uint8_t joiner[PUBLIC_KEY_BYTES], struct fault *fault);
/* The same, as far as it can be told without a record. */
MUST_CHECK int invitation_check_time(const struct invitation *invitation, struct fault *fault);

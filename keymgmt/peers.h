/*
 * The slots of a ring's record, and keys that one slot wraps for another. Thread-safe.
 *
 * The record keeps the public key of every slot that was removed or rotated, as a former slot. A
 * rotated slot inherits its former private keys, so what was wrapped for them still opens. Others
 * may know a former private key too, so nothing new should rest on a wrap that involves one.
 */
#pragma once

#include "keymgmt/keyring.h"
#include "keymgmt/record.h"

struct peer {
    char name[256];
    char principal[256];
    uint8_t public_key[PUBLIC_KEY_BYTES];
    bool former;       /* or it gets no keys any more */
    bool is_unvouched; /* only a host has said whose key this is */
    /* Zero for a slot that has gone. */
    uint8_t kind; /* enum slot_kind */
    bool admin;
    bool awaits_admin; /* to let its heir take over */
};

/* The slots that may be given a sealed range's key, which no one-time key may. Free *out. */
MUST_CHECK int keyring_peers(const struct keyring *keyring, struct peer **out, size_t *count);
/* The present or else the former slot with this public key. -ENOENT if there has been none. */
MUST_CHECK int keyring_find_peer(const struct keyring *keyring,
                                 const uint8_t public_key[PUBLIC_KEY_BYTES], struct peer *out);
/* The slot that opened the ring. */
MUST_CHECK int keyring_own_peer(const struct keyring *keyring, struct peer *out);
/* Whether the ring has the private key: its own slot's, or one that it has inherited. */
bool keyring_holds(const struct keyring *keyring, const uint8_t public_key[PUBLIC_KEY_BYTES]);
/* That, and neither it nor a key that has replaced it was removed or ended from that epoch on. */
bool keyring_has_kept(const struct keyring *keyring, const uint8_t public_key[PUBLIC_KEY_BYTES],
                      uint32_t epoch);

/* The ends of a wrap, by public key. Only they can make it. The context, of any size, is bound. */
struct peer_route {
    const uint8_t *sender;
    const uint8_t *receiver;
    struct span context;
};

/* Wraps a 32-byte key. -EACCES unless the ring holds the sender. */
MUST_CHECK int keyring_wrap_for(const struct keyring *keyring, struct peer_route route,
                                const struct secret *key, uint8_t wrapped[WRAPPED_KEY_BYTES]);
/* -EACCES unless the ring holds the receiver. block_cipher_new takes the result. */
MUST_CHECK int keyring_unwrap_from(const struct keyring *keyring, struct peer_route route,
                                   const uint8_t wrapped[WRAPPED_KEY_BYTES], struct secret **out);

/*
 * An attestation shows every slot that has a key who made a message. It is one tag for each, since
 * a slot's signing key is known to an admin and lasts for one epoch.
 */
enum {
    ATTESTATION_NAME_BYTES = 8, /* the start of the receiver's public key */
    ATTESTATION_TAG_BYTES = 16,
    ATTESTATION_ROW_BYTES = ATTESTATION_NAME_BYTES + ATTESTATION_TAG_BYTES,
};

/* Writes the rows, from the ring's own slot. */
MUST_CHECK int keyring_attest(const struct keyring *keyring, struct span message,
                              struct writer *out);
/* -ENOENT if no row is for a key that the ring holds, and -EBADMSG if that one is wrong. */
MUST_CHECK int keyring_check_attestation(const struct keyring *keyring,
                                         const uint8_t author[PUBLIC_KEY_BYTES],
                                         struct span message, struct span rows);

/*
 * Keeps a keyring at the server's latest record: when it meets a newer epoch, and by a timer. With
 * an admin's ring, the timer also tends the record (records.h).
 */
#pragma once

#include "client-module/store/store.h"
#include "keymgmt/keyring.h"

struct record_watch;

/*
 * Becomes the ring's refresher. The client and the name must outlive it, and nothing may use the
 * ring once it is freed. It holds no key.
 */
MUST_CHECK int record_watch_new(struct nfs_client *client, const char *volume_name,
                                struct keyring *keyring, struct span record,
                                struct record_watch **out);
void record_watch_free(struct record_watch *watch);

/* keyring_reopen and keyring_renew, from the record that the server has now. */
MUST_CHECK int record_watch_renew(struct record_watch *watch, const struct credential *credential,
                                  struct fault *fault);
/* That one goes by the ring's own record while the server is away, if anything is pinned. */
MUST_CHECK int record_watch_reopen(struct record_watch *watch, const struct credential *credential,
                                   struct fault *fault);

struct record_listener {
    struct store *store;            /* whose ledger and alarms it uses */
    void (*revoked)(void *context); /* on the timer's thread, when the ring's slot has gone */
    void *context;
};

/* Starts the timer's thread. */
MUST_CHECK int record_watch_start(struct record_watch *watch, struct record_listener listener);
/* Call it before the listener goes. It waits for a call in progress, so end the client's patience.
 */
void record_watch_stop(struct record_watch *watch);

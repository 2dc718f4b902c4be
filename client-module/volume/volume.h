/* An encrypted volume as a store. These block. */
#pragma once

#include "client-module/published/published.h"
#include "client-module/store/store.h"
#include "keymgmt/keyring.h"

struct disk_cache;
struct nfs_fh;

/* Fails unless a volume of this name could be made now. */
MUST_CHECK int volume_check_absent(struct nfs_client *client, const char *name,
                                   struct fault *fault);
/* Stores the record and an empty root directory, durably. Never touches an existing volume. */
MUST_CHECK int volume_create(struct nfs_client *client, const char *name,
                             const struct new_volume *made, struct fault *fault);

/* Fetches the unverified record, for keyring_unlock. The caller frees *record. */
MUST_CHECK int volume_fetch_record(struct nfs_client *client, const char *name, uint8_t **record,
                                   size_t *size, struct fault *fault);
/* A store with no root and no ledger, which has not touched the network. */
MUST_CHECK int volume_new(struct nfs_client *client, const struct keyring *keyring,
                          const struct store_settings *settings, struct store **out);
/*
 * Asks whom the caller acts as in the volume, which `rtnfs server admit --as` changes. Refuses a
 * server that does not number updates.
 */
MUST_CHECK int volume_greet(struct store *store, const char *name, struct fault *fault);
/*
 * What it is given must outlive the store. The published ledger has been read whole, and has this
 * machine's. With NULL for it, the store consults neither.
 */
MUST_CHECK int volume_open(struct nfs_client *client, const char *name,
                           const struct keyring *keyring, struct published *published,
                           const struct store_settings *settings, struct store **out,
                           struct fault *fault);

/*
 * The same with no server, for a mount: the root comes from the disk cache, which must outlive the
 * store. The published ledger has not been read. -ENOENT if the cache lacks the root.
 */
MUST_CHECK int volume_open_offline(struct nfs_client *client, const char *principal,
                                   const struct keyring *keyring, struct published *published,
                                   const struct store_settings *settings, struct disk_cache *disk,
                                   struct store **out);
/* Another store of an open one's volume, which borrows its ledger, and has asked the server for
 * nothing but the root. */
MUST_CHECK int volume_open_beside(struct store *open, struct store **out);

/* For snapshot/store.c: takes in the root's header, from a call that was sent at that time. */
MUST_CHECK int volume_adopt_root(struct store *store, struct span header, const struct nfs_fh *fh,
                                 int64_t sent_ns);

struct nfs_call;
/* Puts into words why the root's header, from this call or NULL, could not be had or was refused.
 */
MUST_CHECK int volume_explain_root(const struct nfs_call *call, int result, const char *name,
                                   struct fault *fault);

/* NULL if it consults none. */
struct ledger *volume_ledger(struct store *store);
/* What a ledger would hold of the object as it was last seen, and the head that it names. */
MUST_CHECK int volume_state_of(struct store_object *object, struct ledger_entry *out,
                               struct ledger_head *head);

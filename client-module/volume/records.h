/* Replacing a volume's record on the server (docs/reference/transactions.md). These block. */
#pragma once

#include "client-module/nfs/call.h"
#include "keymgmt/revision.h"

/* How FSAL_RTP's refusal of a header that is not of the current epoch is returned. */
#define NFS_WRONG_EPOCH (-ENXIO)

/* A call whose current file is the volume's directory. NULL if out of memory. */
struct nfs_call *record_call_new(struct nfs_client *client, const char *volume_name);
/* Whether such a call has failed because the caller is no member of the volume. */
bool record_call_is_refused(const struct nfs_call *call, int result);

/*
 * Makes the change to the ring's record and stores it, starting again from the server's whenever
 * that has changed meanwhile. Gives the stored record, which the caller frees.
 */
MUST_CHECK int record_change(struct nfs_client *client, const char *volume_name,
                             struct keyring *keyring, const struct key_change *change,
                             uint8_t **record, size_t *size, struct fault *fault);

/* With an admin's ring, lets heirs take over and ends lapsed slots. The ring takes up the result.
 */
MUST_CHECK int record_tend(struct nfs_client *client, const char *volume_name,
                           struct keyring *keyring, struct fault *fault);

/*
 * Retires the epochs below min_epoch. Always fills the fault if it fails: with -EPERM unless the
 * ring's slot is an admin's, and with -EBUSY while the server finds a header that uses one.
 */
MUST_CHECK int record_retire(struct nfs_client *client, const char *volume_name,
                             struct keyring *keyring, uint32_t min_epoch, struct fault *fault);

/* After NFS_WRONG_EPOCH for a header of this epoch: VERDICT_OVERTAKEN once the ring has a later
 * one. */
MUST_CHECK int record_catch_up(const struct keyring *keyring, uint32_t refused_epoch);

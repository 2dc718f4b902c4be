/* The mounts that hold leases, and their reports. Thread-safe. Hold no lock. */
#pragma once

#include "ganesha-fsal/lease/table.h"
#include "ganesha-fsal/members.h"

/* Takes the value of KEY_REPORT, on any handle in the volume. */
MUST_CHECK int holders_take_report(struct handle *object, struct span value);
/* Writes the value of KEY_RECALLS, which may wait for one. */
MUST_CHECK int holders_answer(struct writer *out);

/*
 * Recalls every lease in the volume, and grants none until holders_resume, which must follow.
 * -EAGAIN while any still holds, and then it grants none for a few seconds.
 */
MUST_CHECK int holders_recall_all(struct members *volume);
void holders_resume(struct members *volume);
DEFINE_AUTO(struct members, holders_resume)

/*
 * Recalls every lease of other users' mounts that run behind in the volume, before a change that
 * could have their batches refused. It grants none for a few seconds, or until the second is
 * called. Both may be called with locks.
 */
void holders_recall_other_writers(struct lease_conflict *conflict);
void holders_admit_other_writers(void);

/* The caller's mount id if it may hold write leases, or zero. */
uint64_t holders_own_writer(void);
/* Tells the caller to give its write leases back. */
void holders_stop_own_writer(void);
/* Tells every mount that is in a burst in the volume to. */
void holders_stop_writers(const uint8_t *volume_id);
/* False if the mount writes within its term. Otherwise it must begin its next burst anew. */
bool holders_give_up_on_writer(uint64_t mount_id);

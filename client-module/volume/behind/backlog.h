/*
 * A mount's *backlog*: operations that are in the spool and in no batch, because the server was
 * away (docs/reference/cache.md#offline). Programs see their drafts until a replay has delivered
 * them all. Thread-safe.
 */
#pragma once

#include "client-module/volume/behind/behind.h"

struct replay_outcome;

/* behind_offer for an offline attempt. It never gives zero. */
MUST_CHECK int backlog_accept(struct offer *offer);
/* Waits until the bytes of the drafts are those of their versions. */
void backlog_await_drafts(struct volume *volume);
/* For an offline fsync. */
MUST_CHECK int backlog_sync(struct volume *volume);
/* The store's drain. For a server that is away, it is enough that the spool is durable. */
MUST_CHECK int backlog_drain(struct volume *volume);

/* Takes over an earlier mount's spool, which has been taken. Then rebuild its drafts. */
MUST_CHECK int backlog_adopt(struct volume *volume, struct spool **spool);
/* Drops the drafts, since the mount is being locked. */
void backlog_shelve(struct volume *volume);
/* Makes the drafts again from the spool. If it cannot, nothing works offline until that is
 * delivered. */
void backlog_rebuild(struct volume *volume);

/* For sender.c and behind.c, with the lock held. */

bool backlog_is_possible(const struct behind *behind);
void backlog_take_batches(struct behind *behind);
/* The server has what it has. The outcome may be empty. */
void backlog_end(struct behind *behind, const struct replay_outcome *outcome, bool is_held);
/* Lets go of files with no name that programs have closed. */
void backlog_tidy(struct behind *behind);

/*
 * Deleting snapshots, and giving their room back. These work on a full disk. They need the
 * history's `managing`, and no other lock.
 */
#pragma once

#include "ganesha-fsal/snapshot/history.h"

/* Durable on return. Its rows go later. */
MUST_CHECK int expire_delete(struct history *history, int64_t number);
/* The same for all whose time has come, but the one with this number. */
MUST_CHECK int expire_due(struct history *history, int64_t now, int64_t spared);
/* Does a moment's work on the rows of the oldest snapshot that has been deleted. */
MUST_CHECK int expire_step(struct history *history);
/* Removes the files that a crash has left, and that no row refers to. */
MUST_CHECK int expire_sweep(struct history *history);
/* Deletes all that the volume's snapshots have stored, damaged or not. */
MUST_CHECK int expire_everything(struct history *history);

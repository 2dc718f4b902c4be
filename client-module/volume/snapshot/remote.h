/* Asking the server about a volume's snapshots. Nothing that it says here is verified. */
#pragma once

#include "client-module/store/store.h"
#include "common/fault.h"
#include "format/snapshot.h"

struct object;

/* These take the live volume's store, and never block. */

struct history_summary snapshots_summary(struct store *store);
/* Takes a value of KEY_HISTORY, unless it is empty or malformed. */
void snapshots_note_summary(struct store *store, struct span value);
/* For -ENOSPC or -EDQUOT. False, with the fault left alone, if snapshots hold nothing. */
bool snapshots_explain_room(struct store *store, int result, struct fault *out);
/* Logs that, now and then. */
void snapshots_log_room(struct store *store, int result);

/* These block. The first two also bring the summary up to date. */

/* The value needs room for SNAPSHOT_VALUE_BYTES_MAX. */
MUST_CHECK int snapshots_get(struct store *store, const char *key, struct writer *value);
MUST_CHECK int snapshots_set(struct store *store, const char *key, struct span value);
/* Replaces what the list has. -EIO if they are damaged. */
MUST_CHECK int snapshots_fetch(struct store *store, struct snapshot_list *list);
/* The same, but it gives none if they are damaged. */
MUST_CHECK int snapshots_fetch_usable(struct store *store, struct snapshot_list *list);

/*
 * For an object of the live volume or of a snapshot: what has changed between the snapshot with
 * this number and that. `after` is a stored name, or empty. *out lies in the value.
 */
MUST_CHECK int snapshots_ask_changes(struct object *object, int64_t since, const char *after,
                                     uint8_t value[SNAPSHOT_VALUE_BYTES_MAX], struct changes *out);
/* It is in the snapshots with higher numbers alone. */
MUST_CHECK int snapshots_ask_birth(struct object *object, int64_t *out);

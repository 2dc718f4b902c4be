/* The part of a mount's status that tells of its volume's integrity. */
#pragma once

#include "client-module/store/store.h"
#include "common/json.h"

/*
 * Adds "health", "alarms", "alarm_count", "ledger" and "ledger_error". volume is NULL for a plain
 * export. Never blocks.
 */
void status_add_integrity(json_t *status, struct store *volume, const struct nfs_status *nfs);

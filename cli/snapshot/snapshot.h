/* What other commands need of snapshots. */
#pragma once

#include "common/json.h"

#include <stdbool.h>
#include <stdio.h>

/* Says which of a task's "snapshots" keep ciphertext under the old keys. False if none does. */
bool snapshot_tell_of_old(FILE *to, const json_t *reply);

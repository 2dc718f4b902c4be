/* What other commands need of snapshots. */
#pragma once

#include "common/cleanup.h"
#include "common/fault.h"
#include "common/json.h"

#include <stdbool.h>
#include <stdio.h>

/* Says which of a task's "snapshots" keep ciphertext under the old keys. False if none does. */
bool snapshot_tell_of_old(FILE *to, const json_t *reply);

/* For snapshot.c. */
MUST_CHECK int snapshot_command_diff(int argc, char **argv, struct fault *fault);

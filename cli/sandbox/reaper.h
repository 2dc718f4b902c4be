/*
 * Runs a sandbox's program under a process that adopts whatever it leaves behind. That process ends
 * them all when the program has ended or the caller has died, so that none keeps the view.
 */
#pragma once

#include "common/cleanup.h"
#include "common/fault.h"

/* Passes signals on meanwhile. Gives the exit code as a shell would. */
MUST_CHECK int reaper_run(char *const *arguments, int *code, struct fault *fault);

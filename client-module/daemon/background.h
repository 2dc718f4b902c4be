/* Runs work in a child that keeps the terminal until it is ready, and then becomes a daemon. */
#pragma once

#include "common/cleanup.h"
#include "common/fault.h"

struct background;

typedef int background_work(void *context, struct background *background, struct fault *fault);

/*
 * Call before any thread exists. Returns only in the parent: with zero once the work has called
 * background_detach, or with the fault of work that ended before that.
 */
MUST_CHECK int background_run(background_work *work, void *context, struct fault *fault);

/*
 * Lets go of the session, the working directory and every inherited descriptor but standard error,
 * which the caller must have redirected. Then releases the parent.
 */
MUST_CHECK int background_detach(struct background *background, struct fault *fault);

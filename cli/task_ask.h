/* The command's side of a task (task.h). */
#pragma once

#include "client-module/daemon/control.h"

/*
 * Runs the task in the mount's daemon, and shows its progress on standard error. The last reply
 * gains "items": those of the notes that came before it.
 */
MUST_CHECK int task_ask(const struct mount_entry *mount, const json_t *request, json_t **reply,
                        struct fault *fault);

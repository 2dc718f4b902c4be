/*
 * The daemons that run in the server's folder. Each holds a POSIX lock on run/NAME.lock for as
 * long as it lives. The kernel names the holder, so there is no pid file to go stale.
 */
#pragma once

#include "common/program.h"

/* While this file is there, each daemon inherits a share of the lease (lease.h) as LEASE_FD. */
#define LEASE_FILE "shared/lease"

enum {
    LEASE_FD = 3
};

/* Its output goes to log/NAME.log. An attached daemon stops when this process dies. */
MUST_CHECK int process_start(const char *name, const struct program *program, bool attached,
                             struct process *out, struct fault *fault);
MUST_CHECK int process_find(const char *name, struct process *out, struct fault *fault);
/* Makes this process the holder of a name, until the descriptor that it returns is closed. */
MUST_CHECK int process_claim(const char *name);
/* Whether it is in this process's mount namespace. */
bool process_shares_mounts(const struct process *process);

off_t process_log_size(const char *name);
/* program_last_words, from its log. */
bool process_last_words(const char *name, off_t since, const char *mark, char *out,
                        size_t capacity);

/* Asks it to stop, kills it if it will not, and waits. */
MUST_CHECK int process_stop(const struct process *process, struct fault *fault);
/* Returns whether it has ended. */
bool process_kill(const struct process *process);

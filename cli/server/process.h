/*
 * Other programs, run in the server's folder. A daemon holds a POSIX lock on run/NAME.lock for as
 * long as it lives. The kernel names the holder, so there is no pid file to go stale.
 */
#pragma once

#include "common/cleanup.h"
#include "common/fault.h"

#include <limits.h>
#include <stdbool.h>
#include <sys/types.h>

/* While this file is there, each daemon inherits a share of the lease (lease.h) as LEASE_FD. */
#define LEASE_FILE "shared/lease"

enum {
    LEASE_FD = 3
};

struct program {
    const char *package;            /* the Debian package that has it */
    const char *const *arguments;   /* ends with NULL; the first is a bare name or absolute */
    const char *const *environment; /* NAME=VALUE, added to ours; ends with NULL */
};

/* A daemon, by a descriptor that can never come to mean another process. */
struct process {
    pid_t pid; /* 0 if it is not running */
    int pidfd;
};

#define PROCESS_NONE                                                                               \
    {                                                                                              \
        .pidfd = -1                                                                                \
    }

/* One of rtnfs's own files. built_in is where it lies in a build tree, seen from the executable. */
MUST_CHECK int installed_find(const char *name, const char *built_in, char out[PATH_MAX],
                              struct fault *fault);

/* Fails with the package to install. */
MUST_CHECK int program_require(const char *name, const char *package, struct fault *fault);
/* Runs it to its end. A failure quotes its last line of output. */
MUST_CHECK int program_run(const struct program *program, const char *input, struct fault *fault);

/* Its output goes to log/NAME.log. An attached daemon stops when this process dies. */
MUST_CHECK int process_start(const char *name, const struct program *program, bool attached,
                             struct process *out, struct fault *fault);
MUST_CHECK int process_find(const char *name, struct process *out, struct fault *fault);
/* Makes this process the holder of a name, until the descriptor that it returns is closed. */
MUST_CHECK int process_claim(const char *name);
/* Whether it is in this process's mount namespace. */
bool process_shares_mounts(const struct process *process);

off_t process_log_size(const char *name);
/* From what it has logged since an offset: the rest of the line after mark, or the last line. */
bool process_last_words(const char *name, off_t since, const char *mark, char *out,
                        size_t capacity);

/* Whether it has ended, waiting up to timeout_ms for that. */
bool process_ended(const struct process *process, int timeout_ms);
/* Asks it to stop, kills it if it will not, and waits. */
MUST_CHECK int process_stop(const struct process *process, struct fault *fault);
/* Returns whether it has ended. */
bool process_kill(const struct process *process);
void process_close(struct process *process);

/* Finding and running other programs. */
#pragma once

#include "common/cleanup.h"
#include "common/fault.h"

#include <limits.h>
#include <stdbool.h>
#include <sys/types.h>

struct program {
    const char *package;            /* the Debian package that has it */
    const char *const *arguments;   /* ends with NULL; the first is a bare name or absolute */
    const char *const *environment; /* NAME=VALUE, added to ours; ends with NULL */
};

/* One of rtnfs's own files. built_in is where it lies in a build tree, seen from the executable. */
MUST_CHECK int installed_find(const char *name, const char *built_in, char out[PATH_MAX],
                              struct fault *fault);

/* Fails with the package to install. */
MUST_CHECK int program_require(const char *name, const char *package, struct fault *fault);
/* Runs it to its end. A failure quotes its last line of output. */
MUST_CHECK int program_run(const struct program *program, const char *input, struct fault *fault);

/* Runs in the child, which has only its three standard descriptors. False ends it. */
typedef bool program_preparer(const void *context);
/* Starts it and does not wait. prepare may be NULL. A negative descriptor fails with errno. */
MUST_CHECK int program_start(const struct program *program, int input, int output,
                             program_preparer *prepare, const void *context, pid_t *out,
                             struct fault *fault);

/* From its output since an offset: the rest of the line after mark, or the last line. */
bool program_last_words(int output, off_t since, const char *mark, char *out, size_t capacity);

/* A running program, by a descriptor that can never come to mean another process. */
struct process {
    pid_t pid; /* 0 if it is not running */
    int pidfd;
};

#define PROCESS_NONE                                                                               \
    {                                                                                              \
        .pidfd = -1                                                                                \
    }

/* Whether it has ended, waiting up to timeout_ms for that. */
bool process_ended(const struct process *process, int timeout_ms);
void process_close(struct process *process);

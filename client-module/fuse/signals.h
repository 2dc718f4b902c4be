/*
 * Which signals a thread has waiting, from /proc. FUSE's own INTERRUPT is not enough: it comes
 * once, for any signal, and not at all for the FLUSH that a killed process sends as it exits.
 */
#pragma once

#include <sys/types.h>

enum signalled {
    SIGNALLED_NOT, /* or only by routine signals, such as SIGCHLD */
    SIGNALLED_CAUGHT,
    SIGNALLED_FATALLY,
};

enum signalled signals_of(pid_t thread);

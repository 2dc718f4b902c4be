/* A failure that a person must read: one line with its cause and its remedy. */
#pragma once

#include <errno.h>

/* The values are the exit codes of the rtnfs command, and never change. */
enum fault_kind {
    FAULT_NONE = 0,
    FAULT_OTHER = 1,
    FAULT_USAGE = 2,
    FAULT_WRONG_KEY = 3,
    FAULT_KERBEROS = 4,
    FAULT_UNREACHABLE = 5,
    FAULT_INTEGRITY = 6,
    FAULT_DENIED = 7,
};

struct fault {
    enum fault_kind kind;
    char text[1024]; /* "cause; remedy", lower case first, no full stop */
};

void fault_set(struct fault *fault, enum fault_kind kind, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

/* Fills the fault and yields a negative errno: `return FAIL(fault, FAULT_USAGE, "...")`. */
#define FAIL(fault, kind, ...) (fault_set(fault, kind, __VA_ARGS__), -ECANCELED)

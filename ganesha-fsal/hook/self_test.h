/*
 * Proves that Ganesha really calls the stand-ins which enforce limits and access, by sending it one
 * request, and ends the process if it does not. A build of the right version can still bind a call
 * inside its own library, or make it through another function. Thread-safe.
 */
#pragma once

#include <stdbool.h>

/* In the order in which a request meets them. */
enum stand_in {
    STAND_IN_ACCEPT,
    STAND_IN_RECV,
    STAND_IN_AUTHENTICATE,
    STAND_IN_CHECK_ACCESS,
    STAND_IN_SENDREPLY,
    STAND_IN_SENDMSG,
    STAND_IN_CLOSE,
};

/* Runs it once, in a thread that first waits for Ganesha to finish starting. */
void self_test_start(void);
/* The stand-in is doing its work for a connection to the NFS port. */
void self_test_note(enum stand_in stand_in);
/* Waits up to a second for a test that has been started. False if it has yet to pass. */
bool self_test_await(void);

/*
 * Letting a signal end a long wait for the server. The kernel is answered early, with EINTR, and
 * the request is *abandoned*: its handler carries on, so no layer below has to unwind in
 * mid-update.
 *
 * A caught signal interrupts only what is safe to try again. A fatal one interrupts anything.
 */
#pragma once

#include "client-module/fuse/state.h"

/* Starts watching the session's requests and replies. */
MUST_CHECK int interrupts_attach(struct mount *mount);
/* Forgets the requests that the session ended without answering. */
void interrupts_clear(struct mount *mount);
/* The thread that looks for signals. */
void *interrupts_run(void *argument);

/*
 * For a handler that is about to do what must not be done twice. -EINTR if its request has been
 * abandoned; otherwise only a fatal signal can interrupt it from here on.
 */
MUST_CHECK int interrupts_commit(struct mount *mount);

/* Waits for abandoned changes to finish, so that none lands over a later one. Hold no lock. */
void interrupts_await_changes(struct mount *mount);
/* That, and then interrupts_commit. Every change to the store comes after both. */
MUST_CHECK int interrupts_begin_change(struct mount *mount);

/* The kernel may release a handle that an abandoned request still uses, so releasing waits here. */
void interrupts_await_abandoned(struct mount *mount);

/*
 * Letting a signal end a long wait for the server. The kernel is answered early, with EINTR, and
 * the request is *abandoned*: its handler carries on, so no layer below has to unwind in
 * mid-update.
 *
 * A caught signal interrupts only what is safe to try again. A fatal one interrupts anything.
 */
#pragma once

#include "client-module/fuse/state.h"

/* Starts the thread that looks for signals. */
MUST_CHECK int interrupts_new(struct mount *mount);
/* Starts watching the session's requests and replies. */
MUST_CHECK int interrupts_attach(struct mount *mount);
void interrupts_stop(struct mount *mount);
/* After the session, which may have left requests unanswered. */
void interrupts_free(struct mount *mount);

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

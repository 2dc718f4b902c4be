/* Who may make NFS client ids and sessions, and who may use them. */
#pragma once

#include "ganesha-fsal/compat.h"

/* For a call that is authenticated and decoded. False refuses it. */
bool sessions_admit(struct svc_req *req);
void sessions_note_reply(const COMPOUND4res *results);

/* A new connection has this descriptor. */
void sessions_note_connection(int fd);
/*
 * Part of a call has come, which renews the lease. On a slow link a call can take longer than the
 * lease to arrive, with the client's own renewals stuck behind it.
 */
void sessions_note_arrival(int fd);

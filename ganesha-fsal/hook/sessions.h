/* Who may make NFS client ids and sessions, and who may use them. */
#pragma once

#include "ganesha-fsal/compat.h"

/* For a call that is authenticated and decoded. False refuses it. */
bool sessions_admit(struct svc_req *req);
void sessions_note_reply(const COMPOUND4res *results);

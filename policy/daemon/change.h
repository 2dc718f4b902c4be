/* The requests that change a file's rules. Each is all or nothing. */
#pragma once

#include "policy/daemon/files.h"

MUST_CHECK int change_set(struct call *call);
MUST_CHECK int change_grant(struct call *call);
MUST_CHECK int change_revoke(struct call *call);
MUST_CHECK int change_clear(struct call *call);
MUST_CHECK int change_give(struct call *call);
MUST_CHECK int change_accept(struct call *call);

/*
 * For the guard: the request's file is about to take the predecessor's name. If it has no rules it
 * gets the predecessor's, and must be the caller's. Rules of its own stay, and must have an ACL
 * wherever the predecessor has one. A refusal is a FAULT_DENIED.
 */
MUST_CHECK int change_inherit(struct call *call, const struct file *predecessor);

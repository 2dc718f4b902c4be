/* An honest server's replies, as seeds. */
#pragma once

#include "client-module/nfs/compound.h"

/* Every operation succeeds, but a LOCKT finds a lock. A GETATTR or READDIR must come last. */
void nfs_put_reply(struct writer *out, const struct nfs_call *call);

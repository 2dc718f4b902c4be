/* The distribution's ganesha.nfsd, with our hook and FSAL loaded into it. */
#pragma once

#include "server/folder.h"
#include "server/process.h"

/* Makes the exported directories, and checks that the machine can serve them. */
MUST_CHECK int ganesha_prepare(const struct folder *folder, struct fault *fault);

MUST_CHECK int ganesha_launch(const struct folder *folder, bool attached, struct process *out,
                              struct fault *fault);
/* On Ceph, with the lease: unless ours runs, frees the files that a killed Ganesha still holds. */
MUST_CHECK int ganesha_evict_dead(const struct folder *folder, struct fault *fault);

/* Questions put to the server's own ports. */
#pragma once

#include "server/folder.h"

/* Fails if a daemon could not listen there. */
MUST_CHECK int probe_port_free(const struct folder *folder, enum port_offset offset,
                               struct fault *fault);
/* Fails if the port listens on every address although one was asked for. */
MUST_CHECK int probe_bound_address(const struct folder *folder, enum port_offset offset,
                                   struct fault *fault);

/* These return -EAGAIN, and leave the fault alone, while the daemon does not answer. */
MUST_CHECK int probe_kdc(const struct folder *folder, struct fault *fault);
MUST_CHECK int probe_policy(const struct folder *folder, struct fault *fault);
MUST_CHECK int probe_nfs(const struct folder *folder, struct fault *fault);

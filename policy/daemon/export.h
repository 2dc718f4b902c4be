/* A volume's rules as they are stored, for a mirror. Both requests name the `volume`. */
#pragma once

#include "policy/daemon/service.h"

/* Lists the starts of the keys of its files that have rules. */
MUST_CHECK int export_keys(struct call *call);
/* Lists the ranges of the `files` that it names, each after that file's place in the request. */
MUST_CHECK int export_ranges(struct call *call);

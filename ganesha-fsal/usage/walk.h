/* Goes through all that a volume stores, as the server. It takes no lock, so nothing may change. */
#pragma once

#include "ganesha-fsal/below.h"

/*
 * Visits each entry below the directory, at any depth. Returns how many directories were damaged,
 * and so were not visited in full. -ECANCELED once the export is being taken away.
 */
MUST_CHECK int walk_volume(struct handle *top, below_visitor *visit, void *argument);

/* What a body costs by what is stored of it. */
MUST_CHECK int walk_charge_of(struct handle *body, struct facts *facts, int64_t *bytes);
/* What the whole volume costs. Returns as walk_volume does. */
MUST_CHECK int walk_count(struct handle *top, struct charge *out);

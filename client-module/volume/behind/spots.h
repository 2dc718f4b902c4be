/* Says where an operation acts, in terms that another process can follow. Never blocks. */
#pragma once

#include "client-module/volume/behind/behind.h"

/* Both fail for an object whose path is not known, or is too long. */
MUST_CHECK int spots_describe(const struct offer *offer);
/* For a write that is in no transaction. One whose path is not known gets a name in the root. */
MUST_CHECK int spots_describe_lone(struct object *object, struct operation *operation);

/* The last generation that any other writer made, or zero. */
uint64_t foreign_generation_of(const struct version *version, uint64_t writer_id);

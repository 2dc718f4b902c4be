/*
 * The handles through which clients read a snapshot, with the same calls as the live volume. They
 * hold nothing open, so each call finds its object again, and checks the caller.
 */
#pragma once

#include "ganesha-fsal/below.h"

/* When the module loads. */
void past_handles_init(void);

/* For a handle with no tag. */
bool past_handle_is_wire(struct span wire);
bool past_handle_is(const struct fsal_obj_handle *object);
/* In the volume that the request has entered. attrs may be NULL. */
MUST_CHECK int past_handle_from_wire(struct span wire, struct fsal_attrlist *attrs,
                                     struct fsal_obj_handle **out);
/* For a name that starts with SNAPSHOT_ROOT, in a volume's directory. */
MUST_CHECK int past_handle_of_root(struct handle *directory, const char *name,
                                   struct fsal_attrlist *attrs, struct fsal_obj_handle **out);

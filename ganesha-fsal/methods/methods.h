/* The methods that MDCACHE calls on a handle. Each of these fills in its own group. */
#pragma once

#include "ganesha-fsal/compat.h"

void methods_add_handle(struct fsal_obj_ops *methods);
void methods_add_directory(struct fsal_obj_ops *methods);
void methods_add_file(struct fsal_obj_ops *methods);
void methods_add_xattr(struct fsal_obj_ops *methods);

/* Stacks an export of FSAL_RTP on the one that its own FSAL block names. */
#pragma once

#include "ganesha-fsal/compat.h"

fsal_status_t export_create(struct fsal_module *module, void *block,
                            struct config_error_type *errors, const struct fsal_up_vector *up);
/* When the configuration is reloaded. */
fsal_status_t export_update(struct fsal_module *module, void *block,
                            struct config_error_type *errors, struct fsal_export *original,
                            struct fsal_module *above);

/* The commands of `rtnfs server` that show, limit and remove volumes. */
#pragma once

#include "common/cleanup.h"
#include "common/fault.h"

MUST_CHECK int command_volumes(int argc, char **argv, struct fault *fault);
MUST_CHECK int command_quota(int argc, char **argv, struct fault *fault);
MUST_CHECK int command_remove_volume(int argc, char **argv, struct fault *fault);

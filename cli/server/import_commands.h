/* `rtnfs server import`, and making such a volume writable. */
#pragma once

#include "cli/command.h"

MUST_CHECK int command_import(int argc, char **argv, struct fault *fault);
MUST_CHECK int command_writable(int argc, char **argv, struct fault *fault);

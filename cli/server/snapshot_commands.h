/* rtnfs server snapshot: what the server's root can do to snapshots, whatever holds them. */
#pragma once

#include "common/cleanup.h"
#include "common/fault.h"

MUST_CHECK int command_server_snapshot(int argc, char **argv, struct fault *fault);

#include "cli/command.h"

int command_lock(int argc, char **argv, struct fault *fault)
{
    (void)argc;
    return FAIL(fault, FAULT_USAGE, "%s is not built yet", argv[0]);
}

int command_unlock(int argc, char **argv, struct fault *fault)
{
    (void)argc;
    return FAIL(fault, FAULT_USAGE, "%s is not built yet", argv[0]);
}

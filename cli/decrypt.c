#include "cli/command.h"

int command_decrypt(int argc, char **argv, struct fault *fault)
{
    (void)argc;
    return FAIL(fault, FAULT_USAGE, "%s is not built yet", argv[0]);
}

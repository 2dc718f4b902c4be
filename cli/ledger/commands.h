/* The subcommands of rtnfs ledger. */
#pragma once

#include "common/fault.h"

int command_ledger_export(int argc, char **argv, struct fault *fault);
int command_ledger_import(int argc, char **argv, struct fault *fault);
int command_ledger_accept(int argc, char **argv, struct fault *fault);

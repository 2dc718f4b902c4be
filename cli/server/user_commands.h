/* The commands of `rtnfs server` that say who may use it, and under which keys. */
#pragma once

#include "common/cleanup.h"
#include "common/fault.h"

MUST_CHECK int command_add_user(int argc, char **argv, struct fault *fault);
MUST_CHECK int command_remove_user(int argc, char **argv, struct fault *fault);
MUST_CHECK int command_list_users(int argc, char **argv, struct fault *fault);
MUST_CHECK int command_set_keytab(int argc, char **argv, struct fault *fault);
MUST_CHECK int command_admit(int argc, char **argv, struct fault *fault);

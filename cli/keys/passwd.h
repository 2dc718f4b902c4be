/* rtnfs key passwd: replaces the caller's passphrase or identity, and the keys behind it. */
#pragma once

#include "common/fault.h"

int command_key_passwd(int argc, char **argv, struct fault *fault);

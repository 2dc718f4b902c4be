/* Whether an ordinary user could have a say in what root reads. */
#pragma once

#include <stdbool.h>

/* True if only root can change the file, or what its path leads to. */
bool trust_is_roots_alone(const char *path);

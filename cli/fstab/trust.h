/* Whether an ordinary user could have a say in what root reads. */
#pragma once

#include <stdbool.h>

/* True if only root can change the file, or what its path leads to. */
bool trust_is_roots_alone(const char *path);
/* True if only root can change where the path leads. What lies there may be anyone's. */
bool trust_is_fixed_place(const char *path);

#pragma once

#include <stdbool.h>

/* Ends the process if it is the wrong Ganesha. False if it is no Ganesha at all. */
bool version_check(void);

#pragma once

#include <stdbool.h>

/* Ends the process if it is the wrong Ganesha. Call it once, as the hook loads. */
void version_check(void);

/* False in any other program that has inherited LD_PRELOAD, where Ganesha's variables are absent.
 */
bool version_is_ganesha(void);

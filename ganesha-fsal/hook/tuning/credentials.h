#pragma once

#include <stdbool.h>

/* See request.h. */
void credentials_hold(bool hold);

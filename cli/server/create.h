/* Making a new server. */
#pragma once

#include "cli/server/settings.h"

/* Fills a new or empty folder. A failure leaves it as it was. */
MUST_CHECK int server_create(const char *path, const struct settings *settings,
                             struct fault *fault);

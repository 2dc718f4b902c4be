/* The file in which a person keeps an identity or a passphrase. */
#pragma once

#include "keymgmt/secret.h"

/* Makes it private and durable. Never touches a file that exists. */
MUST_CHECK int secret_file_create(const char *path, const struct secret *text, struct fault *fault);

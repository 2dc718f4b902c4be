/* Getting a passphrase or recovery key from a person. These block. */
#pragma once

#include "keymgmt/secret.h"

/* With neither set, the terminal is asked. With either, standard input is never read. */
struct passphrase_source {
    const char *file;    /* --passfile */
    const char *command; /* --extpass, run by the shell */
};

/* A prompt asks twice when is_new is set. */
MUST_CHECK int passphrase_read(struct passphrase_source source, bool is_new, struct secret **out,
                               struct fault *fault);

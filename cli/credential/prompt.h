/* Asks for a line at the terminal, with echo off. Blocks. One thread at a time. */
#pragma once

#include "keymgmt/secret.h"

/* Shortens line to what was typed. -ENXIO with no terminal; -EFBIG if it does not fit. */
MUST_CHECK int prompt_read(const char *question, struct secret *line);

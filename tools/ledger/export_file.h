/* The file that holds an exported ledger. With no path it is standard output or input. */
#pragma once

#include "common/buffer.h"

/* -EEXIST rather than replace a file that is not an earlier export. */
MUST_CHECK int export_file_write(const char *path, struct span data);
/* The caller frees *bytes. */
MUST_CHECK int export_file_read(const char *path, uint8_t **bytes, size_t *size);

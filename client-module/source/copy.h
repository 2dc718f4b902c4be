/* An object in a copy of a server's folder as a source. Anything may have been planted there. */
#pragma once

#include "client-module/source/logged.h"
#include "client-module/source/source.h"

struct copy_source {
    struct source source;
    int directory; /* if it is stored as one, whatever state its body is in; or -1 */
    int body;
    const struct logged_write *writes; /* where else its pages and blocks may be */
    uint8_t *buffer;
};

#define COPY_SOURCE_CLOSED ((struct copy_source){.directory = -1, .body = -1})

/* -EMEDIUMTYPE for neither a file nor a directory. Needs closing even after a failure. */
MUST_CHECK int copy_source_open(int parent, const char *name, struct copy_source *out);
void copy_source_close(struct copy_source *copy);

/* Opens nothing but a regular file: -EMEDIUMTYPE. Returns the descriptor. */
MUST_CHECK int copy_open_file(int directory, const char *name);

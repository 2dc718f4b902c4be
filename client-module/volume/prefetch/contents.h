/* Fetching small files whole, before their programs ask. */
#pragma once

#include "client-module/volume/objects.h"

enum {
    SMALL_FILE_BLOCKS = 64
};

/*
 * Whether the file is small, and nobody has fetched it whole since another client changed it. The
 * kernel keeps what it was given, so once is enough even if the volume's cache lets go of it.
 */
bool contents_claim(struct object *file, const struct version *version);
/* Those of the entries that are leased, up to so many bytes. Failures are left for a read to meet.
 */
void contents_fetch(struct volume *volume, const struct dir_entry *entries, size_t count,
                    size_t bytes);

/*
 * Lets SQLite keep a catalog through the FSAL below, since an export on Ceph has no path here, and
 * a volume's own may change. Whoever uses the database needs op_ctx's export.
 */
#pragma once

#include "ganesha-fsal/below.h"
#include "ganesha-fsal/snapshot/catalog.h"

/* Must not move while its database is open. */
struct catalog_files {
    sqlite3_vfs vfs;
    char name[32];
    struct handle *folder; /* a reference */
};

/* Makes the database if the folder has none. */
MUST_CHECK int catalog_files_open(struct catalog_files *files, struct handle *folder,
                                  struct database **out);
/* Accepts NULL for the database. */
void catalog_files_close(struct catalog_files *files, struct database *catalog);

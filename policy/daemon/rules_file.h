/* The file that holds the service's database. */
#pragma once

#include "common/fault.h"
#include "database/database.h"
#include "policy/protocol.h"

#define DATABASE_FILE POLICY_STATE "/rules.db"

/* Creates the tables in a new file. Refuses one of a later version. */
MUST_CHECK int rules_file_open(struct database **out, struct fault *fault);
/* Writes a copy from one moment, whether or not another process is changing the database. */
MUST_CHECK int rules_file_copy(struct database *database, int fd);

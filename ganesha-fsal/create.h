/* Makes a transaction's new object. Its parent is locked, so nobody sees it half made. */
#pragma once

#include "ganesha-fsal/transaction.h"

/* The server's copy of a staged mode. */
mode_t mode_for_directory(uint32_t staged);
mode_t mode_for_body(uint32_t staged, bool of_directory);

/* Sets change->new_object, or leaves nothing behind. */
MUST_CHECK int create_object(const struct transaction *transaction, struct name_change *change);

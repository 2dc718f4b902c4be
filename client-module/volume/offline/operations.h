/*
 * The members of struct store_ops that may work offline. Each finds out whether what it acts on is
 * pinned, and makes an attempt (attempt.h) of the volume's own operation.
 */
#pragma once

#include "client-module/store/store.h"

/* Puts them in the table. */
void offline_wrap(struct store_ops *ops);
